import json
from dataclasses import replace

import numpy as np
import pytest
from transformers import AutoModelForTokenClassification

from finer.simulate.partitioning import partition
from finer.simulate.scenario import Scenario
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.weights.checkpoint import HEAD_WEIGHT, open_checkpoint
from finer_core.weights.model import initial_model
from finer_core.weights.recipe import Recipe
from tests.learning.tiny import NAMES, notes
from tests.simulate.test_commands import finer

QUICK = "--set batch_size=4 --set epochs=8 --set learning_rate=0.003"
PATIENTS = [replace(note, patient=f"p{n // 3}") for n, note in enumerate(notes(120))]


@pytest.fixture
def simulate(base, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", PATIENTS)
    write_jsonl(tmp_path / "test.jsonl", notes(20, seed=9))
    common = f"simulate --train {tmp_path}/train.jsonl --test {tmp_path}/test.jsonl --out {tmp_path}/out"
    common += f" --encoder {base.folder} --first 4 --step 1 --sites 2 --rounds 1 {QUICK}"
    return lambda *more: finer(*common.split(), *more)


@pytest.fixture
def public(base, tmp_path):
    write_jsonl(path := tmp_path / "public.jsonl", notes(80, seed=5))
    types = [part for name in NAMES for part in ("--type", name)]
    command = ["steward", "public-start", path, "--encoder", base.folder, "--out", tmp_path / "start", *types]
    return lambda *more: finer(*command, *QUICK.split(), *more)


def test_each_patient_is_whole_at_one_site_in_one_task_and_a_tenth_are_held_out():
    scenario = Scenario(first=3, step=1, sites=3, joining=1, holding="patients")
    stages = partition(PATIENTS, [("AGE", "CITY", "DRUG"), ("SIGN",)], scenario)
    held = [[note.patient for note in site] for stage in stages for site in stage.holdings.values()]
    assert [len(set(site)) for site in held] == [9, 9, 9, 3, 2, 2, 2]
    assert len(set().union(*held)) == 36 and sum(map(len, held)) == 108


def test_a_budget_is_run_beside_the_same_federation_without_it(simulate, tmp_path):
    said = simulate("--epsilon", 0.1, "--set", "dp.sampling_rate=1")
    assert "40 patients, of " in said and "epsilon 0.1, delta 1e-06, per patient: mean micro-F1" in said
    runs = [json.loads(path.read_text()) for path in (tmp_path / "out/runs").glob("*/result.json")]
    plain, private = sorted(runs, key=lambda run: "privacy" in run["experiment"])
    assert private["mean_micro_f1"] < 50 < plain["mean_micro_f1"]
    assert private["experiment"]["scenario"] == plain["experiment"]["scenario"]
    recipe = private["experiment"]["privacy"]["recipe"]
    assert (recipe["rounds"], recipe["sampling_rate"], private["experiment"]["recipe"]["lora_rank"]) == (
        1,
        1,
        8,
    )
    assert "fsl (lora_rank 8" not in (page := (tmp_path / "out/report.html").read_text())
    assert "fsl (budget epsilon 0.1, delta 1e-06, per patient, lora_rank 8)" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--unit document", "Give its --epsilon"),
        ("--set dp.steps=2", "Give its --epsilon"),
        ("--epsilon 0", "epsilon: Input should be greater"),
        ("--epsilon 8 --set dp.steps=0", "steps: Input should be greater"),
        ("--epsilon 8 --method joint", "only with fsl"),
        ("--epsilon 8 --holding disjoint", "needs whole patients"),
        ("--epsilon 8 --train {folder}/test.jsonl", "20 documents name no patient"),
    ],
)
def test_a_budget_that_cannot_be_simulated_is_refused(simulate, tmp_path, options, message):
    with pytest.raises(FinerError, match=message):
        simulate(*options.format(folder=tmp_path).split())


def test_private_training_goes_on_from_a_public_start(public, simulate, tmp_path):
    public()
    start = open_checkpoint(tmp_path / "start")
    model = initial_model(start, Recipe(lora_rank=2))
    assert (model.labels.types, model.folded) == (tuple(NAMES), frozenset())
    loaded, found = AutoModelForTokenClassification.from_pretrained(start.folder, output_loading_info=True)
    assert not found["missing_keys"]
    assert np.array_equal(loaded.classifier.weight.detach(), model.tensors[HEAD_WEIGHT])

    gentle = ["--set", "dp.learning_rate=0.001", "--set", "dp.head_learning_rate=0.001"]
    simulate("--epsilon", 8, "--encoder", start.folder, *gentle)
    runs = [json.loads(path.read_text()) for path in (tmp_path / "out/runs").glob("*/result.json")]
    assert [run["mean_micro_f1"] > 80 for run in runs] == [True, True]


def test_a_public_start_neither_replaces_a_folder_nor_claims_a_type_that_it_never_saw(public, tmp_path):
    with pytest.raises(FinerError, match="--type DOSE: no corpus mentions it"):
        public("--type", "DOSE")
    (tmp_path / "start").mkdir()
    with pytest.raises(FinerError, match="exists already"):
        public()
