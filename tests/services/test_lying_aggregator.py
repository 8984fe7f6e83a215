"""The aggregator breaks one rule towards site a. The site refuses, sends nothing, and records why."""

import json

import pytest

from finer.aggregator.storage.model_registry import ModelRegistry
from finer_core.errors import FinerError
from finer_core.federation.published import model_digest
from finer_core.trust.identity import Identity
from tests.services.rig import NEW, wait_for


def changing_plan(change):
    def lie(site, instruction):
        if site == "a" and instruction.HasField("prepare"):
            plan = json.loads(instruction.prepare.plan)
            if plan["purpose"] == "update":
                change(plan)
                instruction.prepare.plan = json.dumps(plan, sort_keys=True, separators=(",", ":")).encode()

    return lie


def refusals(federation, site="a"):
    return [entry["reason"] for entry in federation.audit(site, "step_declined")]


def updates_sent(federation):
    return [e["round"] for e in federation.audit("a", "masked_vector_sent") if e["purpose"] == "update"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        pytest.param(
            lambda plan: plan["new_types"].append("SECRET"), "bad_plan", id="type outside the charter"
        ),
        pytest.param(lambda plan: plan["task"].update(number=7), "bad_plan", id="task out of turn"),
        pytest.param(lambda plan: plan["quantiser"].update(sites=2), "bad_plan", id="range that could wrap"),
        pytest.param(lambda plan: plan["model"].update(digest="0" * 64), "bad_model", id="unsigned model"),
    ],
)
def test_site_refuses_a_plan_that_breaks_its_rules(federation, tamper, change, reason):
    federation = federation()
    tamper(changing_plan(change))
    federation.start()

    assert "from 3 sites" in federation.round().detail
    assert refusals(federation) == [reason]
    assert updates_sent(federation) == []


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda plan, _: plan["recipe"].update(epochs=1), id="recipe"),
        pytest.param(lambda plan, _: plan["new_types"].reverse(), id="label order"),
        pytest.param(lambda plan, older: plan["task"].update(teacher=older), id="teacher"),
    ],
)
def test_a_site_shown_a_plan_of_its_own_cannot_be_summed_with_the_others(federation, tamper, change):
    federation = federation()
    federation.start()
    federation.round()
    older = federation.aggregator.registry.latest().ref.model_dump()
    federation.round()
    for site in federation.sites:
        federation.annotate(site, NEW)
    tamper(changing_plan(lambda plan: change(plan, older)))

    round = federation.round()

    assert round.dropped == {"a": "update.advertise: bad_signature"}
    assert updates_sent(federation) == [1, 2]


@pytest.mark.parametrize(
    ("cohort", "reason"),
    [(["a", "b", "c", "sybil"], "unlisted_site"), (["a", "b"], "cohort_too_small")],
)
def test_site_refuses_a_cohort_that_would_not_hide_it(federation, tamper, cohort, reason):
    def lie(site, instruction):
        if site == "a" and instruction.HasField("advertise"):
            instruction.advertise.sites[:] = cohort

    federation = federation()
    tamper(lie)
    federation.start()
    federation.round()

    assert refusals(federation) == [reason]
    assert federation.audit("a", "masked_vector_sent") == []


def test_site_refuses_an_attempt_it_has_seen(federation, tamper):
    attempts = []

    def lie(site, instruction):
        if site == "a" and instruction.HasField("advertise"):
            attempts.append(instruction.attempt)
            instruction.attempt = attempts[0]

    federation = federation()
    tamper(lie)
    federation.start()
    federation.round()

    assert refusals(federation) == ["replayed_attempt"]
    assert updates_sent(federation) == []


def test_a_vector_that_has_left_never_enters_a_second_sum(federation, tamper):
    def lie(site, instruction):
        if site == "a" and instruction.HasField("confirm"):
            instruction.attempt = "another"
            instruction.advertise.sites[:] = ["a", "b", "c"]

    federation = federation()
    tamper(lie)
    federation.start()
    federation.round()

    assert refusals(federation)[0] == "already_sent"


def test_site_caps_the_updates_from_one_model_and_never_repeats_a_round(federation, monkeypatch, tamper):
    def keep_the_total(*_):
        raise FinerError("not published")

    federation = federation(node={"policy.max_updates_per_model": 2})
    federation.start()
    monkeypatch.setattr(ModelRegistry, "publish", keep_the_total)
    for _ in range(3):
        federation.round()

    def replay(site, instruction):
        if instruction.HasField("prepare") and b'"update"' in instruction.prepare.plan:
            instruction.round = 1
            changing_plan(lambda plan: plan.update(round=1))(site, instruction)

    tamper(replay)
    federation.round()

    assert refusals(federation) == ["too_many_updates", "replayed_round"]
    assert updates_sent(federation) == [1, 2]


def test_a_sites_own_floor_on_cohorts_holds(federation):
    federation = federation()
    federation.admit("e", settings={"policy.min_sites": 5})
    federation.annotate("e", NEW)
    federation.start()

    assert federation.round().dropped == {"e": "poll.advertise: cohort_too_small"}


def test_site_refuses_a_model_that_the_aggregator_did_not_sign(federation, monkeypatch):
    federation = federation()
    sign = Identity.sign
    monkeypatch.setattr(
        Identity,
        "sign",
        lambda self, domain, data: sign(self, domain, data + b" " * (domain == "model card")),
    )
    federation.start()

    assert federation.round().state == "failed"
    assert "not signed" in federation.audit("a", "model_refused")[0]["problem"]


def test_site_will_not_train_embeddings_even_from_a_signed_model(federation, monkeypatch):
    federation = federation()
    publish = ModelRegistry.publish

    def with_embeddings(self, card, model):
        name = "embeddings.word_embeddings.weight"
        model.tensors[name] = federation.base.tensors()[name]
        ref = card.ref.model_copy(update={"digest": model_digest(model)})
        publish(self, card.model_copy(update={"ref": ref}), model)

    monkeypatch.setattr(ModelRegistry, "publish", with_embeddings)
    federation.start()

    assert federation.round().dropped["a"] == "update.prepare: bad_model"
    assert updates_sent(federation) == []


def test_site_serves_no_model_whose_weights_were_altered(federation):
    federation = federation()
    federation.start()
    federation.round()
    path = federation.aggregator.registry.weights_path(1)
    wait_for(lambda: all(federation.gated(site) for site in "abcd"))
    path.write_bytes(path.read_bytes()[:-4] + b"\1\1\1\1")
    federation.admit("e")

    federation.start("e")

    wait_for(lambda: federation.audit("e", "model_refused"))
    assert federation.status("e")["promoted"] is None
