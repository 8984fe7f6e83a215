"""What a site refuses so that a lying aggregator, or a restore, cannot get round its protections."""

import json
from dataclasses import replace

import pytest

from finer.node.errors import Declined
from finer.node.privacy.attestation import sign_attestation
from finer.node.rounds.participant import Participant
from finer.node.rounds.plan_executor import PlanExecutor
from finer.node.rounds.retention import Retention
from finer.v1 import federation_pb2 as pb
from finer_core.errors import FinerError
from finer_core.federation.coordinator import first_card
from finer_core.federation.narrow import narrowed
from finer_core.federation.plan import PollPlan, TrainPlan
from finer_core.federation.poll import decode_tally
from finer_core.federation.published import ModelRef, Task
from finer_core.federation.quantiser import Quantiser
from finer_core.learning.trainer import LocalTrainer
from finer_core.limits import MAX_COUNT
from finer_core.privacy.attestation import ATTESTATION_DOMAIN
from finer_core.records import canonical, sha256_hex
from finer_core.weights.model import initial_model
from tests.learning.tiny import RECIPE
from tests.privacy.sites import PRIVATE, THREE, add, patients, set_policy, spend, with_notes
from tests.services.rig import LEARNS_AT_ONCE, NEW, OLD

PARENT = ModelRef(version=0, digest="0" * 64)


class FirstModel:
    def __init__(self, base):
        self.model = initial_model(base, RECIPE)
        self.card = first_card(self.model, federation="", base="")

    def card_of(self, ref):
        return self.card

    def load(self, card):
        return self.model


def executor(federation):
    home, trainer = federation.node("a"), LocalTrainer(federation.base, device="cpu", threads=1)
    return PlanExecutor(
        home, federation.base, FirstModel(federation.base), trainer, Retention(home, None), None, None
    )


def refusal(federation, **changes):
    fields = {"recipe": RECIPE, "quantiser": Quantiser(sites=1, max_weight=200_000)} | changes
    plan = TrainPlan(round=1, model=PARENT, task=Task(number=1, cause="types"), new_types=OLD, **fields)
    try:
        executor(federation).prepare(plan.encode(), round=1)
    except Declined as declined:
        return declined.reason
    return None


def check_in(home, echo=None):
    instruction = pb.Instruction(id="1", round=1, check_in=pb.CheckIn(protocols=[1], checkpoint=echo))
    return Participant(home, None).answer(instruction).declined.reason


def published(home, *, types, unit=None):
    journal = home.journal
    journal.updates.record_sent(PARENT, 1, task=1, revision=home.examples.revision(), unit=unit, types=types)
    journal.updates.record_summed(PARENT, 1)
    journal.updates.record_published(PARENT, 1)


@pytest.fixture
def private(empty):
    federation = with_notes(empty(sites=("a",), node=PRIVATE))
    spend(federation.node("a"))
    return federation


def test_knowing_all_that_an_audit_entry_says_does_not_give_its_hash(empty):
    audit = empty(sites=("a",)).node("a").audit()
    heads = [audit.append("model_judged", failed=["CITY"]) for _ in range(2)]
    first, second = (json.loads(line)["entry"] for line in audit.path.read_text().splitlines()[-2:])
    assert sha256_hex(canonical(second)) == heads[1].digest
    assert len(second["nonce"]) == 32 and second["nonce"] != first["nonce"]


def test_a_site_refuses_a_plan_that_would_round_its_update_away(empty):
    federation = with_notes(empty(sites=("a",), node={"policy.recipe.learning_rate": []}))
    slow = RECIPE.model_copy(update={"learning_rate": 1e-8})
    assert refusal(federation) is None
    assert refusal(federation, quantiser=Quantiser(sites=1000, max_weight=9)) == "bad_plan"
    assert refusal(federation, quantiser=Quantiser(sites=1, max_weight=9, clip=1000)) == "bad_plan"
    assert (
        refusal(federation, quantiser=Quantiser(sites=1, max_weight=MAX_COUNT), recipe=slow) == "empty_update"
    )


def test_a_site_takes_only_the_16_bit_range_that_it_works_out_and_dither_is_no_update(empty):
    federation = with_notes(empty(sites=("a",), node={"policy.recipe.learning_rate": []}))
    slow = RECIPE.model_copy(update={"learning_rate": 1e-8})

    def narrow(recipe):
        return narrowed(Quantiser(sites=1, max_weight=MAX_COUNT), recipe, has_teacher=False)

    assert refusal(federation, quantiser=narrow(RECIPE)) is None
    assert refusal(federation, quantiser=narrow(RECIPE), recipe=slow) == "bad_plan"
    assert refusal(federation, quantiser=narrow(slow), recipe=slow) == "empty_update"


def test_a_private_site_refuses_a_16_bit_sum_before_it_is_charged(private):
    charges = private.node("a").ledger.charges()
    quantiser = narrowed(Quantiser(sites=1, max_weight=200_000), RECIPE, has_teacher=False)
    assert refusal(private, quantiser=quantiser) == "bad_plan"
    assert private.node("a").ledger.charges() == charges


def test_a_site_sends_one_update_for_a_round_whatever_the_parent(empty):
    federation = with_notes(empty(sites=("a",)))
    other = ModelRef(version=0, digest="1" * 64)
    federation.node("a").journal.updates.record_sent(other, 1, task=1, revision=1, unit=None)
    assert refusal(federation) == "replayed_round"


def test_a_site_without_a_budget_can_withhold_its_scores(federation):
    federation = federation(sites=THREE, count=20, node={"policy.withhold_scores": True})
    federation.start()
    federation.round()
    plan = PollPlan(round=9, model=federation.gated("a").model, catalogue=OLD)
    site = executor(federation)
    site._models.card = federation.aggregator.registry.latest()
    tally = decode_tally(site.prepare(plan.encode(), round=9).vector, OLD)
    assert (tally.accepted, tally.rejected, tally.holdout, len(tally.type_votes)) == (0, 0, {}, 2)


def test_a_site_whose_budget_vanished_from_its_settings_declines_until_that_is_deliberate(private):
    home = private.node("a")
    set_policy(home, epsilon=0)
    assert check_in(home) == "dp_lapsed"
    assert "HELD BACK" in private.command("a", "status")
    set_policy(home, abandon=True)
    assert (check_in(home), len(private.audit("a", "checked_in_with_dp_abandoned"))) == ("", 1)


def test_a_site_that_once_held_a_newer_charter_declines(private):
    home = private.node("a")
    content = canonical(json.loads(sign_attestation(home).content) | {"charter_version": 99})
    echo = pb.Checkpoint(content=content, signature=home.identity.sign(ATTESTATION_DOMAIN, content))
    assert check_in(home, echo) == "older_charter"


@pytest.mark.parametrize(("flag", "charges"), [("--dismiss-unsigned", 1), ("--accept-unsigned", 2)])
def test_an_echo_that_the_site_did_not_sign_is_charged_only_on_the_operators_word(private, flag, charges):
    home = private.node("a")
    forged = json.loads(sign_attestation(home).content)
    forged["charges"].append(forged["charges"][0] | {"id": "00"})
    assert check_in(home, pb.Checkpoint(content=canonical(forged | {"site": "b"}))) == ""
    assert check_in(home, pb.Checkpoint(content=canonical(forged))) == "behind_checkpoint"
    with pytest.raises(FinerError, match="did NOT sign"):
        private.command("a", "reconcile")
    private.command("a", "reconcile", flag)
    assert (len(home.ledger.charges()), home.ledger.is_behind()) == (charges, False)


def test_notes_are_not_retired_for_a_type_that_the_site_never_trained(empty):
    federation = with_notes(empty(sites=("a",), node={"policy.keep_examples": "task"}))
    home = federation.node("a")
    add(federation, "a", patients(10, seed=1, types=NEW), covers=NEW)
    published(home, types=OLD)
    Retention(home, None).retire(3, taught=frozenset(OLD + NEW))
    assert home.examples.covered_types() == set(NEW)


def test_notes_that_private_rounds_left_out_are_not_retired(empty):
    federation = with_notes(empty(sites=("a",), node={"policy.keep_examples": "task"}))
    home = federation.node("a")
    add(federation, "a", [replace(note, patient=None) for note in patients(10, seed=1)])
    set_policy(home, epsilon=8, rounds=2, steps=2)
    spend(home)
    published(home, types=OLD, unit="patient")
    Retention(home, None).retire(2, taught=frozenset(OLD))
    assert {note.patient for note in home.examples.training()} == {None}


def test_a_round_is_idle_when_too_few_sites_have_notes_that_are_not_retired(federation):
    once = LEARNS_AT_ONCE | {"tasks.min_rounds": 1, "tasks.max_rounds": 1}
    federation = federation(sites=THREE, count=40, node={"policy.keep_examples": "task"}, aggregator=once)
    federation.start()
    federation.round()
    federation.annotate("a", OLD, count=20)
    round = federation.round()
    assert (round.state, sorted(round.dropped)) == ("idle", ["b", "c"])
