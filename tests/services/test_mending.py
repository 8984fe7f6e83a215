"""A federation that comes to harm, and nobody acts."""

import json
import shutil
import time

import numpy as np
import pytest

from finer.aggregator.storage.model_registry import ModelRegistry
from finer.node.remote.client import AggregatorClient
from finer.node.remote.recovery_cache import RecoveryCache
from finer.node.rounds import plan_executor
from finer.v1 import federation_pb2 as pb
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.federation.bound import DEFAULT_BOUND, UpdateBound, root_mean_square
from finer_core.federation.site import Verdict
from finer_core.learning.trainer import LocalTrainer
from finer_core.weights.checkpoint import HEAD_BIAS
from tests.learning.tiny import notes
from tests.services.rig import AGGREGATOR, LEARNS_AT_ONCE, OLD, Federation, finer

THREE = ("a", "b", "c")
QUICK = LEARNS_AT_ONCE | {"tasks.max_rounds": 99}
UNBOUNDED = {"update_bound.encoder": 0, "update_bound.head": 0}


@pytest.fixture
def harm(monkeypatch):
    """While the returned list holds a function, it stands in for every site's training."""
    harms, train = [], LocalTrainer.train

    def trained(self, documents, *, model, **options):
        if not harms:
            return train(self, documents, model=model, **options)
        return {name: harms[0](name, tensor).astype(np.float32) for name, tensor in model.tensors.items()}

    monkeypatch.setattr(LocalTrainer, "train", trained)
    return harms


def blind(name, tensor):
    """Everything becomes O. A little noise keeps the update from being refused as empty."""
    if name == HEAD_BIAS:
        return tensor + np.where(np.arange(len(tensor)), -4, 4)
    return 0.1 * tensor + np.random.default_rng(0).normal(0, 0.01, tensor.shape)


def started(federation, *, node=None, **settings):
    federation = federation(sites=THREE, count=40, aggregator=QUICK | settings, node=node)
    federation.start()
    assert [federation.round().model for _ in range(2)] == [1, 2]
    assert all(federation.gated(site).status == "passed" for site in THREE)
    return federation


def test_a_ruined_model_is_neither_served_nor_trained_on_and_a_restore_does_not_pause_tasks(
    federation, harm, tmp_path
):
    federation = started(federation, **UNBOUNDED)
    registry, served = federation.aggregator.registry, federation.status("a")["promoted"]
    federation.command(AGGREGATOR, "backup", tmp_path / "backup.tar")
    harm.append(blind)
    ruinous = federation.round()
    harm.clear()

    assert [federation.gated(site).status for site in THREE] == ["failed"] * 3
    assert federation.status("a")["promoted"] == served
    # What a site shows the aggregator does not give its verdict away.
    cache, size = RecoveryCache(federation.node("a")), registry.weights_path(2).stat().st_size
    assert [json.loads(held.card)["ref"]["version"] for held in cache.check_in(pb.Instruction()).models] == [
        3
    ]
    asked = pb.Instruction(hand_back=pb.HandBack(version=2), upload_bytes=size)
    assert cache.hand_back(asked).declined.reason == "not_held"

    assert federation.round().model == 5
    assert federation.ended(ruinous.number + 1).detail == (
        "model 3 was refused (3 against, 0 for, hold-out F1 0.0), so model 4 restores model 2"
    )
    assert registry.card(5).parent.digest == registry.card(2).ref.digest
    assert all(federation.gated(site).release == federation.status(site)["promoted"] for site in THREE)
    status, said = federation.status(AGGREGATOR), federation.command(AGGREGATOR, "status")
    assert not status["tasks_paused"] and status["verdicts"]["types"]["CITY"]["f1"] > 80
    assert "model 3 REFUSED and withdrawn: 0 for, 3 against, 0 abstained" in said and "NOT bounded" in said

    federation.stop(AGGREGATOR)
    shutil.rmtree(federation.aggregator.folder)
    federation.command(AGGREGATOR, "restore", tmp_path / "backup.tar")
    federation.start(AGGREGATOR)
    assert federation.round().model == 6
    assert not federation.status(AGGREGATOR)["tasks_paused"]


@pytest.mark.slow
def test_a_plain_rollback_passes_over_models_that_no_site_could_judge(federation, harm, monkeypatch):
    federation = started(federation, **UNBOUNDED)
    federation.round()
    monkeypatch.setattr(plan_executor, "Verdict", lambda status, counts: Verdict("unverified"))
    harm.append(blind)
    assert [federation.round().model for _ in range(2)] == [4, 5]
    assert "model 4 UNVERIFIED: 0 for, 0 against, 3 abstained" in federation.command(AGGREGATOR, "status")

    assert "Model 6 restores model 2," in federation.command(AGGREGATOR, "rollback")


@pytest.mark.slow
def test_a_site_that_refuses_everything_stalls_the_others_only_for_a_while(federation, monkeypatch):
    federation = started(federation, **{"tasks.max_refusals": 2})
    federation.round()
    poll = plan_executor.PlanExecutor._poll

    def objecting(self, plan, card):
        vector = poll(self, plan, card)
        vector[3:5] = 0, self._home.identity.name == "a" and not card.restores
        return vector

    monkeypatch.setattr(plan_executor.PlanExecutor, "_poll", objecting)
    rounds = [federation.round() for _ in range(4)]

    cards = [federation.aggregator.registry.card(round.model) for round in rounds]
    assert [card.task_rounds for card in cards] == [3, 3, 4, 5]
    assert "one site cannot hold the others back" in rounds[-1].detail


@pytest.mark.slow
def test_a_first_model_that_stays_ruined_is_begun_again(federation, harm):
    settings = QUICK | UNBOUNDED | {"tasks.min_rounds": 1, "tasks.max_rounds": 1, "keep_models": 2}
    federation = federation(sites=THREE, count=40, aggregator=settings)
    federation.start()
    harm.append(blind)
    assert federation.round().model == 1
    federation.annotate("a", OLD, count=5)  # which must not open a task, and so prolong the trial
    assert federation.round().model == 2
    federation.gated("a")
    assert federation.status("a")["promoted"] is None
    harm.clear()

    assert federation.round().model == 4
    assert federation.aggregator.registry.card(3).restores.version == 0
    assert federation.gated("a").status == "passed"


def test_updates_are_bounded_and_a_total_beyond_the_bound_is_not_published(federation, harm, monkeypatch):
    federation = started(federation)
    registry = federation.aggregator.registry
    harm.append(blind)
    with monkeypatch.context() as patch:
        patch.setattr(UpdateBound, "clip", lambda self, name, change: change)
        refused = federation.round()
    assert (refused.state, registry.latest().ref.version) == ("failed", 2)
    assert "is beyond the bound, so some site sent a malformed update" in refused.detail

    assert federation.round().model == 3
    before, after = (registry.load(registry.card(version).ref).tensors for version in (2, 3))
    shares = [root_mean_square(after[name] - before[name]) / DEFAULT_BOUND.of(name) for name in after]
    assert max(shares) == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_the_check_set_stops_a_ruined_model_where_every_site_withholds_its_verdict(
    federation, harm, tmp_path, tiny_base
):
    federation = started(federation, node={"policy.withhold_scores": True}, **UNBOUNDED)
    write_jsonl(public := tmp_path / "public.jsonl", notes(30, seed=99, types=OLD))
    stranger = Federation(tmp_path / "other", tiny_base, sites=("z",))
    for steward in (federation.steward, stranger.steward):
        assert "30 texts" in finer("steward", "check-set", "--dir", steward, public)
    with pytest.raises(FinerError, match="not signed by"):
        federation.command(AGGREGATOR, "check-set", stranger.steward / "check-set.txt")
    federation.command(AGGREGATOR, "check-set", federation.steward / "check-set.txt")
    assert federation.round().model == 3

    harm.append(blind)
    refused = federation.round()
    assert (refused.state, federation.aggregator.registry.latest().ref.version) == ("failed", 3)
    assert "its F1 on the check set fell: all types from" in refused.detail
    assert federation.status(AGGREGATOR)["check_set"]["texts"] == 30

    finer("steward", "check-set", "--dir", federation.steward, "--off")
    federation.command(AGGREGATOR, "check-set", federation.steward / "check-set.txt")
    assert federation.round().model == 4


@pytest.mark.slow
def test_the_check_set_does_not_guard_retired_types(federation, harm, tmp_path):
    federation = started(federation, node={"policy.withhold_scores": True}, **UNBOUNDED)
    write_jsonl(public := tmp_path / "public.jsonl", notes(30, seed=99, types=OLD))
    finer("steward", "check-set", "--dir", federation.steward, public)
    federation.command(AGGREGATOR, "check-set", federation.steward / "check-set.txt")
    harm.append(blind)
    assert "check set fell" in federation.round().detail

    finer("steward", "types", "--dir", federation.steward, *(f"--retire={name}" for name in OLD))
    federation.install_charter()

    assert federation.round().model == 3


def test_a_site_that_keeps_missing_the_upload_locks_nobody_out(federation, monkeypatch):
    federation = federation(sites=THREE, count=20, node={"policy.max_updates_per_model": 1})
    federation.start()
    upload, late = AggregatorClient.upload, federation.node("c").identity.tls()

    def missing(self, instruction_id, chunks):
        if self.tls == late and sum(map(len, chunks)) > 1000:
            return self.reply(
                pb.ReplyRequest(instruction_id=instruction_id, declined=pb.Declined(reason="late"))
            )
        return upload(self, instruction_id, chunks)

    with monkeypatch.context() as patch:
        patch.setattr(AggregatorClient, "upload", missing)
        assert [federation.round().dropped for _ in range(2)] == [{"c": "update.mask: late"}] * 2

    assert federation.round().model == 1


@pytest.mark.slow
def test_totals_that_are_kept_back_come_ever_more_slowly_and_never_stop(federation, monkeypatch):
    def keep_the_total(*_):
        raise FinerError("not published")

    federation = federation(sites=THREE, count=20, node={"policy.max_updates_per_model": 1})
    federation.start()
    monkeypatch.setattr(ModelRegistry, "publish", keep_the_total)
    now, steps = time.time, []
    for hours in (0, 11, 13, 36, 38):
        monkeypatch.setattr(time, "time", lambda hours=hours: now() + 3600 * hours)
        steps.append(federation.round().dropped.get("a"))

    assert steps == [None, "update.prepare: too_many_updates"] * 2 + [None]
