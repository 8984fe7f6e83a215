import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.tagbench.process import running_tagger
from finer.client import Client, TypeScore
from finer_core.release.store import POINTER, Pointer, ReleaseStore
from finer_core.text.scoring import Counts
from tests.serving.models import lexicon_release
from tests.tagger.calls import SMALL, connected, found, refusal, request

ANSWERS = {"name": [("NAME", "Quorn")], "drug": [("DRUG", "Quorn")]}


@pytest.fixture
def store(tmp_path):
    lexicon_release(tmp_path, "name", {"Quorn": "B-NAME"})
    lexicon_release(tmp_path, "drug", {"Quorn": "B-DRUG"})
    return ReleaseStore(tmp_path / "store")


@pytest.fixture
def tagger(request, store):
    with running_tagger(store.folder, *SMALL, *getattr(request, "param", ())) as running:
        yield running


def promote(tagger, store, version):
    store.promote(version)
    tagger.wait_for(lambda: tagger.metric("model_info", version=version))


def healthy(tagger):
    with grpc.insecure_channel(tagger.address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def test_a_tagger_waits_for_the_first_release_and_the_client_waits_with_it(tagger, store):
    assert not healthy(tagger)
    with connected(tagger) as stub:
        assert refusal(stub.Tag, request("Quorn")).code() == grpc.StatusCode.UNAVAILABLE
    with Client(tagger.address, insecure=True, retries=30) as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.tag, "Quorn")
        tagger.wait_for(lambda: tagger.metric("requests_total", code="UNAVAILABLE") > 1)
        store.promote("name")
        assert found(waiting.result()) == ANSWERS["name"]
    assert healthy(tagger)


@pytest.mark.parametrize("tagger", [(), ("--text-workers", 2)], indirect=True, ids=["alone", "text workers"])
def test_swaps_under_load_fail_no_call_and_one_version_answers_each_request(tagger, store):
    promote(tagger, store, "name")
    done = threading.Event()

    def call(stub):
        versions = set()
        while not done.is_set():
            reply = stub.Tag(request(*["word " * 100 + "Quorn"] * 20))
            assert [found(result) for result in reply.results] == [ANSWERS[reply.model_version]] * 20
            versions.add(reply.model_version)
        return versions

    with connected(tagger) as stub, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call, stub) for _ in range(3)]
        try:
            for version in ("drug", "name") * 3:
                promote(tagger, store, version)
        finally:
            done.set()
        assert set().union(*(caller.result() for caller in callers)) == set(ANSWERS)


def test_a_call_in_flight_ends_on_its_version_even_if_that_is_deleted(tagger, store):
    promote(tagger, store, "name")
    with connected(tagger) as stub:
        slow = stub.Tag.future(request("abcdefghijklmnopqrstuvwxyz " * 4000 + "Quorn"))
        tagger.wait_for(lambda: tagger.metric("batch_tokens_count"))
        promote(tagger, store, "drug")
        store.discard("name")
        assert (slow.result().model_version, found(slow.result().results[0])) == ("name", ANSWERS["name"])


def test_a_broken_release_or_pointer_leaves_the_old_model_serving(tagger, store):
    promote(tagger, store, "name")
    tensors = store.folder / "drug/tensors.bin"
    whole = tensors.read_bytes()
    tensors.write_bytes(whole[:-100])
    with connected(tagger) as stub:
        for n, pointer in enumerate(
            [Pointer(version="drug").encode(), b"{", Pointer(version="gone").encode()]
        ):
            (store.folder / "next").write_bytes(pointer)
            (store.folder / "next").replace(store.folder / POINTER)
            tagger.wait_for(lambda n=n: tagger.metric("model_loads_total", outcome="failed") > n)
            assert found(stub.Tag(request("Quorn")).results[0]) == ANSWERS["name"]
    assert healthy(tagger)
    assert tagger.metric("model_behind") == 1
    tensors.write_bytes(whole)
    promote(tagger, store, "drug")
    tagger.wait_for(lambda: tagger.metric("model_behind") == 0)


def test_a_tagger_is_behind_while_its_pointer_or_its_release_is_gone(tagger, store, tmp_path):
    promote(tagger, store, "name")
    for path in (store.folder / POINTER, store.folder / "name"):
        path.rename(tmp_path / "away")
        tagger.wait_for(lambda: tagger.metric("model_behind") == 1, 20)
        assert str(path) in tagger.events("release not loaded")[-1]["error"]
        assert healthy(tagger)
        (tmp_path / "away").rename(path)
        tagger.wait_for(lambda: tagger.metric("model_behind") == 0, 20)


def test_sigterm_lets_calls_in_flight_finish(tagger, store):
    promote(tagger, store, "name")
    with connected(tagger) as stub:
        slow = stub.Tag.future(request("word " * 20_000 + "Quorn"))
        tagger.wait_for(lambda: tagger.metric("batch_tokens_count"))
        tagger.process.terminate()
        assert found(slow.result().results[0]) == ANSWERS["name"]
    assert tagger.process.wait() == 0


@pytest.mark.parametrize("served", ["", "name"], ids=["store", "folder"])
def test_get_model_gives_the_latest_scores_of_the_release_being_served(store, served):
    store.promote("name")
    store.record_scores("drug", {"DRUG": Counts(1, 1, 1)})
    with (
        running_tagger(store.folder / served, *SMALL) as tagger,
        Client(tagger.address, insecure=True, retries=30) as client,
    ):
        assert client.get_model().scores == {}
        store.record_scores("name", {"NAME": Counts(0, 0, 7)})
        assert client.get_model().scores == {"NAME": TypeScore(0, None, 7, 0, 0)}
        store.record_scores("name", {"NAME": Counts(6, 12, 8), "DRUG": Counts(0, 2, 0)})
        assert client.get_model().scores == {
            "NAME": TypeScore(recall=75, precision=50, support=8, predicted=12, correct=6),
            "DRUG": TypeScore(recall=None, precision=0, support=0, predicted=2, correct=0),
        }
