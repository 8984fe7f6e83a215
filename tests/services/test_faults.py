"""A few faults of benchmarks/faults.py, and proof that its invariants, and the soak's, can fail."""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest

from benchmarks import soak
from benchmarks.faultbench import kinds
from benchmarks.faultbench.invariants import Witness
from benchmarks.faultbench.lab import PRIVATE, SITES, Lab
from benchmarks.faultbench.tripwire import STEPS
from benchmarks.faults import inject
from finer.aggregator.storage.directory import AggregatorDirectory
from finer.node.storage.directory import NodeDirectory

pytestmark = pytest.mark.xdist_group("faults")

QUICK = ["kill_aggregator", "harmful_update", "restore"]
QUICKLY = ["--faults", len(QUICK), "--seed", 1, "--kinds", *QUICK]


def faults(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks.faults", "--dir", folder, "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    return folder, faults(folder, *QUICKLY)


def test_a_quick_subset_of_faults_breaks_no_invariant(quick):
    _, report = quick

    assert (report["faults"], report["violations"]) == (len(QUICK), 0)
    assert report["by_kind"] == dict.fromkeys(QUICK, 1)
    assert report["tag_requests"] > 0


@pytest.mark.slow
def test_a_finished_run_is_not_run_again(quick):
    folder, report = quick

    assert faults(folder, *QUICKLY) == report
    assert not (folder / "federation-2").exists()


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_fault_of_every_kind_breaks_no_invariant_and_a_run_goes_on_where_it_stopped(tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    assert faults(tmp_path, "--faults", 2)["faults"] == 2

    assert faults(tmp_path, "--faults", len(kinds.KINDS))["by_kind"] == dict.fromkeys(kinds.KINDS, 1)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_tagger_that_falls_silent_and_a_site_that_never_returns_are_violations(tmp_path, monkeypatch):
    def unannounced(lab, fault):
        lab.kill("a.tagger", "b.learner")
        yield

    monkeypatch.setitem(kinds.KINDS, "unannounced", (unannounced, [""]))
    with Lab(tmp_path / "lab", random.Random(0), deadline=10, small_disks=False) as lab:
        lab.start()
        lab.warm_up()

        result = inject(lab, kinds.Fault(1, "unannounced", "", "gate", "a", 0, False), backing_up=False)

    assert [words.partition(":")[0] for words in result["violations"]] == ["progress", "tagging"]


def test_a_hundred_faults_kill_each_process_at_each_step_and_try_every_variant():
    plan = list(islice(kinds.plan(0, list(kinds.KINDS)), 100))

    assert plan == list(islice(kinds.plan(0, list(kinds.KINDS)), 100))
    for kind, (_, variants) in kinds.KINDS.items():
        assert {fault.variant for fault in plan if fault.kind == kind} == set(variants)
        assert not kind.startswith("kill") or {f.step for f in plan if f.kind == kind} == set(STEPS)


def sql(database, statement, *parameters):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute(statement, parameters)


def lose_an_example(folder, card):
    store = NodeDirectory(folder / "a").examples
    store.erase(store.withdraw(patients=[], documents=[store.training()[0].id]))


def refund_a_round(folder, card):
    sql(folder / PRIVATE / "privacy.sqlite", "DELETE FROM charges WHERE number = 2")


def forget_the_newest_model(folder, card):
    sql(folder / "aggregator/state.sqlite", "DELETE FROM models WHERE version = ?", card.ref.version)


def cut_its_weights(folder, card):
    (folder / f"aggregator/models/{card.ref.version}.safetensors").write_bytes(b"")


def reuse_its_version(folder, card):
    other = card.model_copy(update={"ref": card.ref.model_copy(update={"digest": "0" * 64})})
    statement = "UPDATE models SET card = ? WHERE version = ?"
    sql(folder / "aggregator/state.sqlite", statement, other.encode(), card.ref.version)


def apply_its_round_again(folder, card):
    registry = AggregatorDirectory(folder / "aggregator").registry
    ref = card.ref.model_copy(update={"version": card.ref.version + 1})
    registry.publish(card.model_copy(update={"ref": ref, "parent": card.ref}), registry.load(card.ref))


@pytest.mark.parametrize(
    ("harm", "expected"),
    [
        (lose_an_example, "examples: a lost 1"),
        (refund_a_round, "privacy: d lost 1 charges"),
        (forget_the_newest_model, "is gone, and nothing says so"),
        (cut_its_weights, "are missing or damaged"),
        (reuse_its_version, "was published twice"),
        (apply_its_round_again, "which is not new"),
        (apply_its_round_again, "holds updates that were not sent for it"),
    ],
)
def test_each_invariant_notices_its_own_harm(quick, tmp_path, harm, expected):
    folder = shutil.copytree(quick[0] / "federation-1", tmp_path / "copy")
    witness = Witness(folder / "aggregator", {site: folder / site for site in SITES}, private=[PRIVATE])
    notes = {"a": [document.text for document in NodeDirectory(folder / "a").examples.training()]}
    before = witness.violations(notes)

    harm(folder, AggregatorDirectory(folder / "aggregator").registry.latest())

    assert [words for words in witness.violations(notes) if expected in words and words not in before]


def test_the_soak_notices_a_leak_but_not_a_warm_up_or_growing_records():
    def samples(memory):
        return [{"aggregator": {"memory_mb": memory(n), "records_kb": n}} for n in range(200)]

    assert soak.summary(samples(lambda n: 100 + min(n, 30)))["grown"] == []
    assert soak.summary(samples(lambda n: 100 + 0.05 * n))["grown"] == ["aggregator: memory_mb"]
