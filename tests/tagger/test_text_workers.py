"""A tagger whose notes are split and decoded in worker processes."""

import signal

import psutil
import pytest
from grpc import StatusCode

from benchmarks.tagbench.process import running_tagger
from finer.v1 import tagging_pb2 as pb
from tests.backfill.archives import AWKWARD, MARKER
from tests.tagger.calls import SMALL, connected, found, refusal, request

NOTE = f"{MARKER} word " * 200 + "Quorn"
QUORN = [("NAME", "Quorn")]


@pytest.fixture(scope="module")
def spread(release):
    with running_tagger(
        release.folder, *SMALL, "--text-workers", 2, "--max-note-characters", 200_000
    ) as made:
        yield made


def held(spread, stub):
    """Stop both workers, and start a call that waits for one of them."""
    spread.wait_for(lambda: spread.metric("text_workers") == 2)
    workers = [psutil.Process(pid) for pid in spread.workers()]
    for worker in workers:
        worker.suspend()
    call = stub.Tag.future(request(NOTE))
    spread.wait_for(lambda: spread.metric("queue_requests") == 1)
    return workers, call


@pytest.mark.parametrize(
    "options", [{}, {"redaction": pb.REDACTION_MASK, "offset_unit": pb.OFFSET_UNIT_UTF16, "types": ["NAME"]}]
)
def test_answers_and_counts_are_those_of_one_process(tagger, stub, spread, options):
    sent, counts = request(*AWKWARD, "Oriel Vask has gout. " * 3000, **options), []
    with connected(spread) as other:
        answers = []
        for server, caller in ((tagger, stub), (spread, other)):
            before = server.metric("entities_total", type="NAME")
            answers.append(caller.Tag(sent))
            counts.append(server.metric("entities_total", type="NAME") - before)
        assert other.Tag(request(NOTE, " " * 200_001)).results[1].error_code == pb.ERROR_CODE_TOO_LONG
    assert answers[0] == answers[1]
    assert counts[0] == counts[1] > 3000


def test_a_dead_workers_call_fails_aloud_and_the_worker_is_replaced(spread):
    with connected(spread) as stub:
        workers, call = held(spread, stub)
        assert found(stub.Tag(request("Quorn")).results[0]) == QUORN  # a short call needs no worker
        for worker in workers:
            worker.kill()
        assert refusal(call.result).code() == StatusCode.UNAVAILABLE
        spread.wait_for(lambda: spread.metric("text_workers_lost_total") == 2)
        assert found(stub.Tag(request(NOTE)).results[0]) == QUORN  # meanwhile, in the tagger's own process
        spread.wait_for(lambda: spread.metric("text_workers") == 2)
        assert found(stub.Tag(request(NOTE)).results[0]) == QUORN
    assert [event["status"] for event in spread.events("a text worker ended")] == [-signal.SIGKILL] * 2
    assert spread.metric("queue_requests") == 0
    assert MARKER not in spread.log.read_text()


def test_a_call_in_flight_outlives_sigterm_to_every_process(spread):
    with connected(spread) as stub:
        workers, call = held(spread, stub)
        spread.process.terminate()
        for worker in workers:
            worker.terminate()
            worker.resume()
        assert found(call.result().results[0]) == QUORN
    assert spread.process.wait() == 0
    assert not any(worker.is_running() for worker in workers)
