"""A tagger with little room, kept busy by notes that would take it minutes."""

from contextlib import contextmanager
from itertools import count

import pytest
from grpc import StatusCode

from benchmarks.tagbench.process import running_tagger
from finer.client import Client, TaggingError
from finer.v1 import tagging_pb2 as pb
from tests.serving.models import lexicon_release
from tests.tagger.calls import SMALL, connected, found, refusal, request

SLOW = "abcdefghijklmnopqrstuvwxyz " * 5000  # a token to a letter
LOW = {"priority": pb.PRIORITY_LOW}


@pytest.fixture(scope="module")
def slow_release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("load"), hidden=512, layers=6)


@pytest.fixture(
    scope="module", params=[0, pytest.param(1, marks=pytest.mark.slow)], ids="{} text workers".format
)
def tagger(request, slow_release):
    limits = (
        "--queue-requests",
        4,
        "--queue-characters",
        1_000_000,
        "--max-streams",
        2,
        "--batch-tokens",
        128,
        "--text-workers",
        request.param,
    )
    with running_tagger(slow_release.folder, *SMALL, "--precision", "fp32", *limits) as running:
        yield running


@pytest.fixture
def stub(tagger):
    with connected(tagger) as made:
        yield made
    tagger.wait_for(lambda: tagger.metric("queue_requests") + tagger.metric("open_streams") == 0)


@contextmanager
def occupied(tagger, stub, calls, text=SLOW, **fields):
    futures = [stub.Tag.future(request(text, **fields)) for _ in range(calls)]
    tagger.wait_for(lambda: tagger.metric("queue_requests") == calls)
    yield futures
    assert all([future.cancel() for future in futures])  # noqa: C419


def test_overload_is_refused_and_the_tagger_recovers(tagger, stub):
    with occupied(tagger, stub, 4):
        error = refusal(stub.Tag, request("Quorn"))
        assert error.code() == StatusCode.RESOURCE_EXHAUSTED
        assert "grpc-retry-pushback-ms" in dict(error.trailing_metadata())
        assert stub.GetModel(pb.GetModelRequest()).model_version == "1"
    tagger.wait_for(lambda: tagger.metric("queue_requests") == 0)
    assert found(stub.Tag(request("Quorn")).results[0]) == [("NAME", "Quorn")]


def test_the_queue_is_bounded_in_characters_too(tagger, stub):
    with occupied(tagger, stub, 1, SLOW + " " * 500_000):
        assert refusal(stub.Tag, request(" " * 500_000)).code() == StatusCode.RESOURCE_EXHAUSTED
        assert found(stub.Tag(request("Quorn")).results[0]) == [("NAME", "Quorn")]


def test_low_priority_work_takes_neither_the_room_nor_the_turn_of_live_calls(tagger, stub):
    with occupied(tagger, stub, 2, **LOW):
        assert refusal(stub.Tag, request("Quorn", **LOW)).code() == StatusCode.RESOURCE_EXHAUSTED
        assert found(stub.Tag(request("Quorn")).results[0]) == [("NAME", "Quorn")]


def test_cancelled_work_is_dropped(tagger, stub):
    dropped, batches = tagger.metric("dropped_windows_total"), tagger.metric("batch_tokens_count")
    with occupied(tagger, stub, 1):
        tagger.wait_for(lambda: tagger.metric("batch_tokens_count") > batches + 1)
    tagger.wait_for(lambda: tagger.metric("dropped_windows_total") > dropped)
    stub.Tag(request("Quorn"))
    batches = tagger.metric("batch_tokens_count")
    stub.Tag(request("Quorn", **LOW))  # would wait behind any live work that was left
    assert tagger.metric("batch_tokens_count") == batches + 1


def test_expired_work_is_dropped(tagger, stub):
    assert refusal(stub.Tag, request(SLOW), timeout=1).code() == StatusCode.DEADLINE_EXCEEDED
    assert found(stub.Tag(request("Quorn", **LOW), timeout=15).results[0]) == [("NAME", "Quorn")]


def test_a_stream_waits_for_room_instead_of_failing(tagger, stub):
    with occupied(tagger, stub, 4):
        replies = stub.TagStream(iter([request("Quorn")] * 6))
        tagger.wait_for(lambda: tagger.metric("open_streams") == 1)
    assert [found(reply.results[0]) for reply in replies] == [[("NAME", "Quorn")]] * 6


def test_an_endless_stream_is_held_back_and_leaves_room_for_live_calls(tagger, stub):
    sent = count()
    call = stub.TagStream(request(SLOW) for _ in sent)
    tagger.wait_for(lambda: tagger.metric("queue_requests") == 2)
    for _ in range(10):
        stub.Tag(request("Quorn"))
    assert tagger.metric("queue_requests") == 2
    assert next(sent) < 200  # what gRPC's own windows can hold
    call.cancel()


def test_open_streams_are_bounded(tagger, stub):
    calls = [stub.TagStream(iter([request(SLOW)])) for _ in range(2)]
    tagger.wait_for(lambda: tagger.metric("open_streams") == 2)
    assert refusal(next, stub.TagStream(iter([request("Quorn")]))).code() == StatusCode.RESOURCE_EXHAUSTED
    for call in calls:
        call.cancel()


def test_the_client_retries_overload_a_bounded_number_of_times(tagger, stub):
    with occupied(tagger, stub, 4), Client(tagger.address, insecure=True, retries=2) as client:
        before = tagger.metric("requests_total", code="RESOURCE_EXHAUSTED")
        with pytest.raises(TaggingError) as caught:
            client.tag("Quorn")
        assert caught.value.code == StatusCode.RESOURCE_EXHAUSTED
        assert tagger.metric("requests_total", code="RESOURCE_EXHAUSTED") == before + 3


def test_the_clients_deadline_ends_a_call(tagger, stub):
    with Client(tagger.address, insecure=True) as client, pytest.raises(TaggingError) as caught:
        client.tag(SLOW, timeout=0.2)
    assert caught.value.code == StatusCode.DEADLINE_EXCEEDED
