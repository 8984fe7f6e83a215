import shutil
import signal

import pytest
from prometheus_client import REGISTRY

from finer.aggregator.server import prepare
from finer.node.rounds.participant import Participant
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.poll import Tally, decode_tally
from finer_core.privacy.attestation import PrivacyAttestation
from finer_core.secagg.site import SiteSum
from finer_core.weights.model import adapted_layers
from tests.learning.tiny import NAMES
from tests.privacy.sites import (
    PRIVATE,
    QUICK,
    THREE,
    add,
    patients,
    refusals,
    require_dp,
    set_policy,
    updates_sent,
    with_notes,
)
from tests.services.rig import AGGREGATOR, NEW, wait_for


@pytest.fixture
def unmasked(monkeypatch):
    """The vectors that site a masks, in order."""
    vectors, mask = [], SiteSum.mask

    def watched(self, delivery, vector):
        if delivery.shares[0].recipient == "a":
            vectors.append(vector.copy())
        return mask(self, delivery, vector)

    monkeypatch.setattr(SiteSum, "mask", watched)
    return vectors


@pytest.mark.parametrize(
    ("private", "settings", "adapted"),
    [(True, {}, True), (True, {"recipe.lora_rank": 0}, False), (False, {}, False)],
)
def test_a_federation_that_starts_private_trains_adapters_unless_told_otherwise(
    empty, private, settings, adapted
):
    federation = empty(sites=THREE, aggregator=settings)
    if private:
        require_dp(federation, "--epsilon", 8)
    prepare(home := federation.aggregator)
    assert bool(adapted_layers(home.registry.load(home.registry.latest().ref))) == adapted


def test_a_charter_with_dp_trains_until_the_budget_is_spent_and_new_patients_go_on(empty, unmasked):
    federation = with_notes(empty(sites=THREE, node=QUICK, aggregator={"recipe.method": "fsl-review"}))
    require_dp(federation, "--epsilon", 8)
    federation.start()
    assert [federation.round().state for _ in range(2)] == ["published"] * 2
    status = federation.status("a")["privacy"]["dp"]
    assert (7.9 < status["epsilon_spent"] <= 8, status["rounds_left"]) == (True, 0)
    rest = federation.round()
    assert (rest.state, set(rest.dropped.values())) == ("idle", {"check_in: no_budget"})
    spent = wait_for(lambda: REGISTRY.get_sample_value("finer_learner_dp_epsilon_spent", {"unit": "patient"}))
    assert spent <= 8

    for seed, site in enumerate(THREE):
        add(federation, site, patients(10, seed=seed, types=NEW[:1]), covers=NEW)
    assert "opened by new types (DRUG, SIGN); model 2 is the teacher" in federation.round().detail

    # The last poll came after the gate had judged a model, and no note mentions SIGN as annotated.
    poll = decode_tally(unmasked[-2], tuple(NAMES))
    assert poll == Tally(sites=1, with_new_examples=1, type_votes=dict.fromkeys(NAMES, 1))
    assert [int(update[0]) for update in unmasked[1::2]] == [50_000] * 3
    assert federation.node("a").journal.replay.generators() == {}


def test_one_site_with_its_own_policy_trains_beside_sites_without(federation):
    federation = federation(sites=("b", "c"))
    federation.admit("a", settings=PRIVATE)
    add(federation, "a", patients(20, seed=100))
    federation.start()

    assert "from 3 sites" in federation.round().detail
    assert [federation.status(site)["privacy"]["dp"] is None for site in THREE] == [False, True, True]
    (site, left), *others = federation.aggregator.attestations.newest().items()
    charges = PrivacyAttestation.decode(left.content, place="").charges
    assert (site, others, list(charges)) == ("a", [], federation.node("a").ledger.charges())
    assert len(charges) == 1


def test_nothing_leaves_if_the_charge_cannot_be_written(empty, monkeypatch):
    def full(*_, **__):
        raise FinerError("the disk is full.")

    monkeypatch.setattr(PrivacyLedger, "charge", full)
    federation = with_notes(empty(sites=THREE, node=PRIVATE))
    federation.start()
    assert federation.round().state == "failed"
    assert (refusals(federation), updates_sent(federation)) == (["site_error"], [])


def test_the_charge_is_on_disk_and_with_the_aggregator_before_any_step_after_the_first(empty, monkeypatch):
    """What a kill would leave, looked at before and after every answer to an update's sum."""
    federation = with_notes(empty(sites=THREE, node=PRIVATE))
    seen, answer = {}, Participant.answer

    def watched(self, instruction):
        reply = answer(self, instruction)
        if self._home.identity.name == "a" and self._contribution and self._contribution.cost:
            left = PrivacyAttestation.decode(
                federation.aggregator.attestations.newest()["a"].content, place=""
            )
            stored = federation.node("a").ledger.charges()
            seen[instruction.WhichOneof("step")] = (len(stored), len(left.charges))
        return reply

    monkeypatch.setattr(Participant, "answer", watched)
    federation.start()
    federation.round()
    later = dict.fromkeys(["advertise", "deal", "mask", "confirm", "unmask"], (1, 1))
    assert seen == {"prepare": (1, 0), **later}


def test_a_site_killed_after_its_upload_has_paid_for_it(federation):
    federation = federation(sites=("b", "c", "d"))
    federation.admit("a", settings=PRIVATE)
    add(federation, "a", patients(20, seed=100))
    federation.spawn("a", "--only", "learner", dying_at="confirm")
    federation.start(AGGREGATOR, "b", "c", "d")
    number = federation.aggregator.rounds.request("operator")
    assert federation.processes["a"].wait(120) == -signal.SIGKILL
    federation.start("a")

    assert "from 4 sites" in federation.ended(number).detail
    assert federation.status("a")["privacy"]["dp"]["rounds_left"] == 1


@pytest.mark.parametrize("step", ["advertise", "mask"])
@pytest.mark.parametrize("reason", ["terms_changed", "examples_changed"])
def test_an_update_made_before_dp_was_switched_on_or_a_patient_was_forgotten_never_leaves(
    federation, tamper, step, reason
):
    federation = federation(sites=THREE, count=20)
    home = federation.node("a")

    def meanwhile(site, instruction):
        if site == "a" and instruction.HasField(step) and instruction.upload_bytes > 1000:
            if reason == "terms_changed":
                set_policy(home, epsilon=8, rounds=2, steps=2)
            else:
                federation.command("a", "forget", "--patient", home.examples.training()[0].patient)

    tamper(meanwhile)
    federation.start()
    assert federation.round().state == "failed"
    assert (refusals(federation), updates_sent(federation)) == ([reason], [])


def test_a_site_restored_from_an_older_backup_declines_until_it_is_reconciled(empty, tmp_path):
    federation = with_notes(empty(node=PRIVATE | {"policy.dp.rounds": 3}, aggregator={"tasks.max_rounds": 9}))
    home, later = federation.node("a"), patients(10, seed=7)
    federation.start()
    federation.round()
    shutil.copy(home.folder / "privacy.sqlite", tmp_path / "backup")
    add(federation, "a", later)
    federation.round()
    true = federation.status("a")["privacy"]
    shutil.copy(tmp_path / "backup", home.folder / "privacy.sqlite")

    assert federation.round().dropped == {"a": "check_in: behind_checkpoint"}
    assert federation.audit("a", "checkpoint_ahead")[0]["signed_here"]
    assert "finer node reconcile" in federation.command("a", "status")
    assert "charged: 1" in federation.command("a", "reconcile")
    assert federation.status("a")["privacy"] == true
    assert "a" not in federation.round().dropped


def test_a_private_site_that_missed_the_check_in_does_not_train(empty):
    federation = with_notes(empty(sites=("a",), node=PRIVATE))
    reply = Participant(federation.node("a"), None).answer(
        pb.Instruction(id="1", round=4, prepare=pb.Prepare())
    )
    assert reply.declined.reason == "not_prepared"
