from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from finer.aggregator.mailbox import InstructionMailbox
from finer.node.remote.client import AggregatorClient
from finer.node.rounds.plan_executor import PlanExecutor
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.federation.sampling import count_words
from finer_core.learning.trainer import LocalTrainer
from tests.learning.tiny import FOREIGN, notes
from tests.services.rig import AGGREGATOR, LEARNS_AT_ONCE, NARROW, NEW, OLD, finer, wait_for


def test_services_and_simulate_give_the_same_models_through_two_tasks(
    federation, simulated_dither, monkeypatch
):
    """The sums have 16 bits, so each model after the first reaches a site as a change."""
    federation, whole, weights = federation(aggregator=NARROW), [], AggregatorClient.weights

    def record(self, version, *arguments, **options):
        whole.append(version)
        weights(self, version, *arguments, **options)

    monkeypatch.setattr(AggregatorClient, "weights", record)
    federation.start()
    for types in (OLD, NEW):
        for site in federation.sites if types == NEW else ():
            federation.annotate(site, NEW[:1] if site == "a" else NEW)
        simulate = federation.simulator()
        for _ in range(2):
            round = federation.round()

            card, simulated = federation.aggregator.registry.latest(), simulate(round.number)
            assert (card.ref, card.task) == (simulated.ref, simulated.task)
    assert (card.types, card.task.number, card.task.teacher.version) == (OLD + NEW, 2, 2)
    assert [federation.gated(site).model for site in federation.sites] == [card.ref] * 4
    assert whole == [0] * 4
    assert [path.name for path in (federation.aggregator.folder / "models").glob("*.change")] == ["4.change"]


def test_a_new_federation_serves_context_windows_and_reads_unannotated_notes_under_a_teacher(
    federation, monkeypatch
):
    federation = federation(
        sites=("a", "b", "c"), aggregator=LEARNS_AT_ONCE, node={"policy.max_round_words": 700}
    )
    plain = [replace(note, patient=note.id) for note in notes(200, seed=99, types=())]
    write_jsonl(archive := federation.folder / "archive.jsonl", plain)
    federation.command("a", "add", archive, "--unannotated", "--patient-field", "patient")
    read, train = [], LocalTrainer.train

    def record(self, documents, **options):
        read.append([count_words(d for d in documents if bool(d.types) == kind) for kind in (True, False)])
        return train(self, documents, **options)

    monkeypatch.setattr(LocalTrainer, "train", record)
    federation.start()
    assert [federation.round().state for _ in range(2)] == ["published"] * 2
    assert not any(unannotated for _, unannotated in read)
    for site in federation.sites:
        federation.annotate(site, NEW)
    assert federation.round().state == "published"

    assert all(700 <= annotated < 712 for annotated, _ in read[6:])
    assert sorted(unannotated > 300 for _, unannotated in read[6:]) == [False, False, True]
    assert federation.node("a").releases.get(federation.gated("a").release).manifest.windows == "context"


def test_the_aggregator_receives_noise_from_each_site_yet_publishes_their_plain_mean(federation, monkeypatch):
    federation = federation(aggregator={"update_bound.encoder": 0, "update_bound.head": 0})
    federation.annotate("a", OLD, count=90)
    received, vectors, trained = {}, {}, []
    answer, prepare, train = InstructionMailbox.answer, PlanExecutor.prepare, LocalTrainer.train

    def record_answer(self, site, instruction_id, given):
        if isinstance(given, Path):
            received[site] = np.fromfile(given, np.int32)
        return answer(self, site, instruction_id, given)

    def record_vector(self, *arguments, **options):
        contribution = prepare(self, *arguments, **options)
        vectors[self._home.identity.name] = contribution.vector.view(np.int32)
        return contribution

    def record_training(self, documents, **options):
        tensors = train(self, documents, **options)
        trained.append((tensors, sum(len(document.text.split()) for document in documents)))
        return tensors

    monkeypatch.setattr(InstructionMailbox, "answer", record_answer)
    monkeypatch.setattr(PlanExecutor, "prepare", record_vector)
    monkeypatch.setattr(LocalTrainer, "train", record_training)
    federation.start()
    federation.round()

    assert sorted(received) == federation.sites
    for site, seen in received.items():
        assert len(seen) > 10_000
        assert abs(np.corrcoef(seen, vectors[site])[0, 1]) < 6 / np.sqrt(len(seen))
        assert np.std(seen) == pytest.approx(2**32 / np.sqrt(12), rel=0.03)  # uniform over the whole range
    registry = federation.aggregator.registry
    local, words = zip(*trained, strict=True)
    for name, tensor in registry.load(registry.latest().ref).tensors.items():
        mean = np.average([tensors[name] for tensors in local], axis=0, weights=words)
        if name.startswith("classifier."):  # past O's row, a type's annotators count alike
            mean[1:] = np.mean([tensors[name][1:] for tensors in local], axis=0)
        np.testing.assert_allclose(tensor, mean, atol=1e-5)


@pytest.mark.slow
def test_a_late_site_learns_new_types_with_the_others_and_old_examples_are_gone(federation):
    policy = {"policy.keep_examples": "task"}
    federation = federation(node=policy, count=150)
    federation.start()
    federation.round(), federation.round()
    assert federation.round().state == "idle"
    federation.admit("e", settings=policy)
    for site in "abe":
        federation.annotate(site, NEW, count=150)
    federation.start("e")

    opening = federation.round()
    second = federation.round()

    assert "opened by new types (DRUG, SIGN); model 2 is the teacher" in opening.detail
    assert opening.dropped == dict.fromkeys("cd", "update.prepare: no_examples")
    assert second.dropped == dict.fromkeys("cd", "check_in: no_examples")
    report = federation.gated("a")
    assert {check.type: check.counts.f1 > 80 for check in report.checks} == dict.fromkeys(OLD + NEW, True)
    assert federation.node("a").examples.covered_types() == set(NEW)
    assert federation.gated("c").release == federation.status("c")["promoted"]


@pytest.mark.slow
def test_a_change_of_text_opens_a_task_with_no_new_type(federation):
    federation = federation(count=300, aggregator={"tasks.max_rounds": 9})
    federation.start()
    federation.round(), federation.round()
    for site in federation.sites:
        federation.annotate(site, OLD, count=100)
    assert "opened" not in federation.round().detail

    for site in federation.sites:
        federation.annotate(site, OLD, count=100, filler=FOREIGN)

    assert "task 2, opened by a change of text; model 3 is the teacher" in federation.round().detail


def test_a_type_that_one_site_alone_annotates_waits_and_the_round_says_so(federation):
    federation = federation(aggregator={"tasks.min_rounds": 1, "tasks.max_rounds": 1})
    federation.annotate("a", NEW[:1])
    federation.start()

    assert "(AGE, CITY)" in federation.command(AGGREGATOR, "round")
    assert "DRUG: annotated by fewer than 3 sites" in federation.command(AGGREGATOR, "round")


def test_new_names_reach_running_sites_and_a_retired_type_is_not_learned(federation):
    federation = federation(sites=("a", "b", "c"), count=10)
    federation.start()
    changes = ("--rename", "CITY=Town", "--retire", "AGE", "--define", "Town=Where people live.")
    finer("steward", "types", "--dir", federation.steward, *changes)
    federation.install_charter()

    assert "opened by new types (Town)" in federation.round().detail
    assert federation.aggregator.registry.latest().types == ("CITY",)
    assert "Types: Town (was CITY)\n" in federation.command(AGGREGATOR, "status")
    assert "Town (was CITY)\n    Where people live.\n" in federation.command("a", "types")
    assert federation.node("a").releases.type_names().name("CITY") == "Town"
    assert [entry["version"] for entry in federation.audit("a", "annex_accepted")] == [4]


def test_too_few_sites_fail_the_round_before_anything_is_sent(federation):
    federation = federation(aggregator={"deadlines.check_in": 4})
    federation.start(AGGREGATOR, "a", "b")

    round = federation.round()

    assert round.state == "failed"
    assert "a secure sum takes 3" in round.detail
    assert "c at check_in: no_answer" in round.detail
    assert federation.audit("a", "masked_vector_sent") == []


def test_a_revoked_site_is_turned_away_on_its_open_connection(federation):
    federation = federation()
    federation.start()
    federation.round()
    before = federation.gated("d").release

    finer("steward", "revoke", "--dir", federation.steward, "d")
    federation.install_charter()

    assert "from 3 sites" in federation.round().detail
    federation.gated("a")
    assert federation.status("d")["promoted"] == before


def test_a_round_goes_on_when_a_site_is_revoked_after_its_poll_answers_are_in(federation, tamper):
    federation = federation(count=20)

    def revoke(site, instruction):
        if site == "d" and instruction.HasField("confirm"):
            finer("steward", "revoke", "--dir", federation.steward, "d")
            federation.install_charter()

    tamper(revoke)
    federation.start()

    assert "from 3 sites" in federation.round().detail


def test_new_certificates_and_a_new_steward_key_need_no_restart(federation):
    federation = federation()
    federation.start()
    federation.round()

    federation.command("a", "renew")
    finer("steward", "renew", "--dir", federation.steward, federation.node("a").identity.request_file)
    finer("steward", "rotate", "--dir", federation.steward)
    federation.command("a", "join", federation.steward / "charter.txt")
    federation.install_charter()

    assert "from 4 sites" in federation.round().detail


def test_the_schedule_opens_a_round_by_itself(federation):
    federation = federation(aggregator={"schedule.cron": "* * * * * *"})
    federation.start()

    wait_for(lambda: federation.aggregator.rounds.recent(1))

    assert (federation.ended(1).trigger, federation.ended(1).state) == ("schedule", "published")
