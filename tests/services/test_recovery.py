"""Restores, rollbacks and hold-ups in a running federation."""

import shutil
import threading

import pytest
from prometheus_client import CollectorRegistry

from finer.aggregator.folder_metrics import FolderMetrics
from finer.node.rounds.plan_executor import PlanExecutor
from tests.services.rig import AGGREGATOR, NEW, OLD, finer, wait_for

THREE = ("a", "b", "c")


def serves(federation, site):
    """The newest model's release, once the site has judged it, if the site has promoted it."""
    release = federation.gated(site).release
    return release if federation.status(site)["promoted"] == release else None


def test_an_aggregator_restored_from_an_old_backup_takes_back_what_came_after(federation, tmp_path):
    federation = federation(sites=THREE, count=20, aggregator={"tasks.min_rounds": 1, "tasks.max_rounds": 9})
    federation.start()
    federation.round()
    federation.command(AGGREGATOR, "backup", tmp_path / "backup.tar")
    finer("steward", "types", "--dir", federation.steward, "DOSE", "--rename", "CITY=Town")
    federation.install_charter()
    federation.round(), federation.round()
    for site in THREE:
        federation.annotate(site, NEW, count=20)
    last, card = federation.round(), federation.aggregator.registry.latest()
    assert all(federation.gated(site) for site in THREE)
    federation.stop(AGGREGATOR)
    shutil.rmtree(federation.aggregator.folder)

    federation.command(AGGREGATOR, "restore", tmp_path / "backup.tar")
    federation.start(AGGREGATOR)

    assert federation.ended(2).detail == (
        "took version 4 of the charter from the sites; the sites have seen round 4; "
        "no site still holds model 2, which came before model 3; took back model 4; took back model 3"
    )
    assert federation.ended(last.number + 1).detail == "the aggregator has all that the sites have"
    assert federation.aggregator.registry.latest() == card
    assert federation.aggregator.type_names.name("CITY") == "Town"
    after = federation.round()
    assert (after.state, after.model, after.dropped) == ("published", 5, {})
    assert federation.aggregator.registry.latest().parent == card.ref
    assert federation.audit("a", "step_declined") == []


@pytest.mark.slow
def test_a_rollback_across_a_task_is_followed_by_every_gate_and_pauses_tasks(federation):
    federation = federation(count=40, node={"gate.min_support": 1}, aggregator={"tasks.min_rounds": 1})
    federation.start()
    federation.round()
    first = federation.aggregator.registry.latest()
    for site in federation.sites:
        federation.annotate(site, NEW, count=40)
    federation.round()
    assert all(serves(federation, site) for site in federation.sites)
    federation.stop("d")

    assert "Model 3 restores model 1, and withdraws model 2" in federation.command(AGGREGATOR, "rollback")

    card = federation.aggregator.registry.latest()
    assert (card.ref.digest, card.task, card.types) == (first.ref.digest, first.task, OLD)
    assert serves(federation, "a") == f"3-{first.ref.digest[:8]}"
    assert "PAUSED" in federation.command(AGGREGATOR, "status")
    finer("steward", "revoke", "--dir", federation.steward, "d")
    federation.install_charter()
    assert federation.round().detail == "model 4 from 3 sites, task 1"
    assert "none opens until `finer aggregator resume`" in federation.round().detail

    # It never sees the rollback's own card, and still lets go of the types that were withdrawn.
    finer("steward", "admit", "--dir", federation.steward, federation.node("d").identity.request_file)
    federation.install_charter()
    federation.start("d")
    assert serves(federation, "d").startswith("4-")

    federation.command(AGGREGATOR, "resume")
    assert "task 2, opened by new types (DRUG, SIGN); model 4 is the teacher" in federation.round().detail


def test_status_names_who_holds_up_a_round_and_neither_a_revoked_site_nor_a_rollback_waits(
    federation, monkeypatch
):
    federation = federation(count=20)
    prepare, go_on = PlanExecutor._train, threading.Event()

    def slow_at_a(self, plan, *arguments):
        if self._home.identity.name == "a" and plan.model.version == 1:
            go_on.wait()
        return prepare(self, plan, *arguments)

    monkeypatch.setattr(PlanExecutor, "_train", slow_at_a)
    federation.callback(go_on.set)
    federation.start(AGGREGATOR, *THREE)
    home, registry = federation.aggregator, CollectorRegistry()
    registry.register(FolderMetrics(home, {}))

    def says(words):
        return wait_for(lambda: words in (said := federation.command(AGGREGATOR, "status")) and said)

    number = home.rounds.request("operator")
    assert "d has not asked for the instruction: it is down" in says("at check_in, waiting for d\n")
    assert "Last call: never" in says("goes on without them in 10 minutes")
    finer("steward", "revoke", "--dir", federation.steward, "d")
    federation.install_charter()
    assert federation.ended(number).dropped == {"d": "check_in: revoked"}

    number = home.rounds.request("operator")
    says("at update.prepare, waiting for a\n"), says("a took the instruction, and is training")
    waiting = [registry.get_sample_value("finer_aggregator_site_waiting", {"site": site}) for site in THREE]
    assert waiting == [1, 0, 0]
    federation.command(AGGREGATOR, "rollback", "--to", 0)
    assert federation.ended(number).detail.endswith("given up, since model 2 was published meanwhile")
    assert registry.get_sample_value("finer_aggregator_tasks_paused") == 1
    go_on.set()
