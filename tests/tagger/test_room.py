"""Callers that are idle, do not read, or send too much: each holds only so much, and only for so long."""

import queue
import time
from contextlib import ExitStack, contextmanager

import grpc
import pytest
from grpc import StatusCode

from benchmarks.tagbench import memory
from benchmarks.tagbench.process import running_tagger
from finer.client import Client
from finer.v1 import tagging_pb2 as pb
from finer.v1.tagging_pb2_grpc import TaggingServiceStub
from tests.tagger.calls import SMALL, connected, found, refusal, request

QUORN = [("NAME", "Quorn")]
STALL = 0.5
# Quick to tag, and its answer has 0.9 MB.
ECHO = request("\u3000" * 300_000, redaction=pb.REDACTION_MASK)
TAG = "/finer.v1.TaggingService/Tag"


@pytest.fixture(scope="module")
def tagger(release):
    limits = ("--queue-characters", 600_000, "--max-streams", 3, "--stall-seconds", STALL)
    with running_tagger(release.folder, *SMALL, *limits) as running:
        yield running


@pytest.fixture
def stub(tagger):
    with connected(tagger) as made:
        yield made
    tagger.wait_for(lambda: tagger.metric("queue_characters") + tagger.metric("open_streams") == 0, 20)
    assert not tagger.events("call failed")
    assert "asyncio" not in [event["logger"] for event in tagger.events("library message")]


def apart(tagger):
    """A connection of its own, which takes in little of an answer that is not being read."""
    options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1, "http2.bdp_probe": 0}
    return grpc.insecure_channel(tagger.address, [(f"grpc.{name}", value) for name, value in options.items()])


@contextmanager
def opened(method, *messages):
    """A stream that stays open for more messages."""
    outbox = queue.SimpleQueue()
    for message in messages:
        outbox.put(message)
    call = method(iter(outbox.get, None))
    yield call, outbox.put
    call.cancel()
    outbox.put(None)


def test_short_calls_are_answered_while_long_notes_fill_the_queue_and_cancelling_leaves_little(tagger, stub):
    dropped, batches = tagger.metric("dropped_windows_total"), tagger.metric("batch_tokens_count")
    calls = [stub.Tag.future(request("。" * 299_999)) for _ in range(2)]
    tagger.wait_for(lambda: tagger.metric("queue_characters") == 600_000)
    tagger.wait_for(lambda: tagger.metric("batch_tokens_count") > batches)
    assert found(stub.Tag(request("Quorn")).results[0]) == QUORN
    assert refusal(stub.Tag, request(" " * 5000)).code() == StatusCode.RESOURCE_EXHAUSTED
    assert all([call.cancel() for call in calls])  # noqa: C419
    tagger.wait_for(lambda: tagger.metric("queue_requests") == 0)
    assert tagger.metric("dropped_windows_total") - dropped < 1000  # the rest were never made


def test_the_stream_that_has_been_idle_longest_gives_way_to_a_new_one(tagger, stub):
    with ExitStack() as stack:
        streams = []
        for _ in range(3):
            streams.append(stack.enter_context(opened(stub.TagStream, request("Quorn"))))
            next(streams[-1][0])
        time.sleep(STALL)
        assert found(next(stub.TagStream(iter([request("Quorn")]))).results[0]) == QUORN
        error = refusal(next, streams[0][0])
        assert (error.code(), "idle" in error.details()) == (StatusCode.RESOURCE_EXHAUSTED, True)
        for call, send in streams[1:]:
            send(request("Quorn"))
            assert found(next(call).results[0]) == QUORN


def test_a_stream_that_is_not_read_is_held_back_and_loses_nothing(tagger, stub):
    with apart(tagger) as channel:
        call = TaggingServiceStub(channel).TagStream(iter([ECHO] * 8))
        tagger.wait_for(lambda: tagger.metric("unsent_bytes") > 4e6, 20)
        time.sleep(2 * STALL)
        assert tagger.metric("unsent_bytes") < 5e6
        assert tagger.metric("queue_characters") == pytest.approx(tagger.metric("unsent_bytes") / 16, abs=16)
        assert [len(reply.results[0].redacted_text) for reply in call] == [300_000] * 8


def test_a_caller_that_reads_no_answer_is_hung_up_on_when_another_needs_the_room(tagger, stub):
    with apart(tagger) as channel, Client(tagger.address, insecure=True) as client:
        calls = []
        for n in range(6):
            calls.append(channel.unary_stream(TAG)(ECHO.SerializeToString()))
            tagger.wait_for(lambda n=n: tagger.metric("unsent_bytes") > 900_000 * (n + 1), 20)
        time.sleep(STALL)
        assert found(client.tag("Quorn")) == QUORN
        assert not tagger.events("hung up")
        assert found(client.tag("Quorn" + " " * 400_000)) == QUORN
        assert refusal(list, calls[0]).code() == StatusCode.UNAVAILABLE


def test_calls_that_never_send_their_request_keep_no_other_waiting(tagger, stub):
    with apart(tagger) as channel, ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(opened(channel.stream_stream(TAG)))
        for text in ("Quorn", "Quorn" + " " * 400_000):
            assert found(stub.Tag(request(text), timeout=15).results[0]) == QUORN


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "outcome"),
    [
        ("windows", "OK"),
        ("unread", "open"),
        ("over-long", "ERROR_CODE_TOO_LONG"),
        ("over-long-connections", "ERROR_CODE_TOO_LONG"),
        ("over-long-streams", "ERROR_CODE_TOO_LONG"),
        ("over-long-later", None),
        ("many-notes", "INVALID_ARGUMENT"),
    ],
)
def test_memory_stays_within_512_mib_of_idle_and_short_calls_are_answered(load, outcome):
    figures = memory.measure(None, memory.LOADS[load])
    assert figures["peak_over_idle_mb"] < 512
    assert figures["short_calls"]["OK"] == figures["short_calls"]["calls"]
    assert outcome is None or list(figures["outcomes"]) == [outcome]
