"""Real processes, ended by SIGKILL. The other members are threads, which start faster."""

import json
import os
import signal

import psutil
import pytest

from finer.client import Client, TaggingError
from tests.services.rig import AGGREGATOR, LEARNS_AT_ONCE, NARROW, wait_for

LEARNER = ("--only", "learner")


def test_a_round_completes_when_a_node_is_killed_in_mid_sum(federation):
    federation = federation(aggregator={"deadlines.upload": 6})
    federation.spawn("d", *LEARNER, dying_at="mask")
    federation.start(AGGREGATOR, "a", "b", "c")
    simulate = federation.simulator()

    round = federation.round()

    assert federation.processes["d"].wait() == -signal.SIGKILL
    assert (round.state, round.dropped) == ("published", {"d": "update.mask: no_answer"})
    card = federation.aggregator.registry.latest()
    assert card.contributors == 3
    # Its peers had already masked against it; bit for bit, nothing of those masks is left.
    assert card.ref == simulate(round.number, training=("a", "b", "c")).ref


def test_an_aggregator_killed_before_unmasking_finishes_that_round_after_a_restart(
    federation, simulated_dither
):
    federation = federation(aggregator=NARROW)
    federation.spawn(AGGREGATOR, dying_at="unmask")
    federation.start(*federation.sites)
    wait_for(lambda: not federation.aggregator.registry.is_empty())
    simulate = federation.simulator()
    number = federation.aggregator.rounds.request("operator")
    assert federation.processes[AGGREGATOR].wait() == -signal.SIGKILL
    assert "at update.unmask, waiting for a, b, c, d" in federation.command(AGGREGATOR, "status")

    federation.spawn(AGGREGATOR)

    assert federation.ended(number).state == "published"
    assert federation.aggregator.registry.latest().ref == simulate(number).ref
    assert [sent["purpose"] for sent in federation.audit("a", "masked_vector_sent")] == ["poll", "update"]


@pytest.mark.slow
def test_an_aggregator_killed_earlier_runs_the_round_again(federation):
    federation = federation()
    federation.spawn(AGGREGATOR, dying_at="confirm")
    federation.start(*federation.sites)
    number = federation.aggregator.rounds.request("operator")
    federation.processes[AGGREGATOR].wait()

    federation.start(AGGREGATOR)

    assert "at step update.confirm" in federation.ended(number).detail
    assert federation.ended(federation.ended(number).successor).model == 1


@pytest.mark.slow
def test_tagging_goes_on_while_a_killed_learner_is_restarted(federation):
    federation = federation(sites=("a", "b", "c"), count=40, aggregator=LEARNS_AT_ONCE)
    federation.spawn("a")
    federation.start(AGGREGATOR, "b", "c")
    federation.round()

    def learners():
        lines = (federation.folder / "a.log").read_text().splitlines()
        events = (json.loads(line) for line in lines if line.startswith("{"))
        return [e["pid"] for e in events if e["event"] == "part started" and e["part"] == "learner"]

    def version():
        try:
            return client.tag("seen with forty today").model_version
        except TaggingError:
            return None

    with Client(federation.node("a").settings.tagger.listen, insecure=True) as client:
        first = wait_for(version)
        os.kill(learners()[0], signal.SIGKILL)
        assert version() == first
        assert federation.round().dropped == {}
        assert len(learners()) == 2
        wait_for(lambda: version() == federation.gated("a").release)

    family = psutil.Process(federation.processes["a"].pid).children()
    federation.processes["a"].kill()
    assert len(family) == 2
    wait_for(lambda: all(_has_ended(child) for child in family))


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
