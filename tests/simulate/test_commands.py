import json
import random
import re
from dataclasses import replace
from itertools import pairwise

import pytest
from seqeval.metrics import classification_report
from seqeval.scheme import IOB2
from typer.testing import CliRunner

from finer.cli.main import build
from finer.simulate.federation import Federation
from finer.simulate.results import Experiment
from finer.simulate.scenario import Scenario
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.export.exporter import export_release
from finer_core.release.store import ReleaseStore
from finer_core.text.scoring import score
from finer_core.text.spans import Document, Span
from finer_core.weights.model import full_weights
from tests.learning.tiny import RECIPE, notes

MARKUP = "<img src=x>"


def finer(*arguments):
    done = CliRunner().invoke(build(arguments[0]), list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def renamed(document, old, new):
    spans = tuple(replace(span, type=new) if span.type == old else span for span in document.spans)
    return replace(document, spans=spans, types=document.types - {old} | {new})


@pytest.fixture
def simulate(base, tmp_path):
    for name, documents in {"train": notes(60), "test": notes(20, seed=9)}.items():
        write_jsonl(tmp_path / f"{name}.jsonl", [renamed(d, "AGE", MARKUP) for d in documents])
    common = f"simulate --train {tmp_path}/train.jsonl --test {tmp_path}/test.jsonl --out {tmp_path}/out"
    common += (
        f" --encoder {base.folder} --first 2 --step 1 --sites 1 --rounds 1 --set epochs=6 --set batch_size=8"
    )
    return lambda *more: finer(*common.split(), *more)


def test_simulate_writes_the_result_and_a_report_of_all_runs_in_the_folder(simulate, tmp_path):
    simulate("--method", "finetune")
    assert "fsl: mean micro-F1" in simulate("--method", "fsl", "--method", "extendner")
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert result["experiment"]["method"] == "fsl"
    assert [step["types"][-1] for step in result["steps"]] == ["CITY", "DRUG", "SIGN"]
    assert result["mean_macro_f1"] == pytest.approx(sum(s["macro_f1"] for s in result["steps"]) / 3, abs=0.01)
    page = (tmp_path / "out/report.html").read_text()
    assert sorted(re.findall("<summary>(.*?)<", page)) == ["extendner", "finetune", "fsl"]
    assert "&lt;img src=x&gt;" in page
    assert not re.search("<img|<script|<link|url\\(|https?:|zelvamol", page)


def test_order_chooses_the_types_and_their_order(simulate, tmp_path):
    simulate("--order", "SIGN, DRUG,CITY")
    steps = json.loads((tmp_path / "out/result.json").read_text())["steps"]
    assert [step["types"] for step in steps] == [["SIGN", "DRUG"], ["SIGN", "DRUG", "CITY"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "fsl", "--method", "fls"], "no method 'fls'. Choose from fsl,"),
        (["--order", "DRUG,drug"], "no new type 'drug'"),
        (["--order", "DRUG,DRUG"], "twice"),
        (["--first", "5"], "only 4 types"),
        (["--step", "0"], "step: Input should be greater"),
        (["--set", "epoch=3"], "NAME is one of epochs,"),
        (["--set", "learning_rate=fast"], "learning_rate: Input should be a valid number"),
        (["--set", "keep_head=true"], "needs a token classifier"),
        (["--strength", "inf"], "strength"),
        (["--device", "tpu"], "no device 'tpu'"),
    ],
)
def test_a_wrong_option_is_explained_before_anything_is_written(simulate, tmp_path, arguments, message):
    with pytest.raises(FinerError, match=message):
        simulate(*arguments)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def releases(base, tmp_path_factory):
    """The models after a first task (AGE, CITY) and a second, with what the simulator scored for each."""
    scenario = Scenario(first=2, step=2, sites=1, rounds=1)
    federation = Federation(
        Experiment(method="fsl", scenario=scenario, recipe=RECIPE), base, notes(160), device="cpu"
    )
    store, latest, made = ReleaseStore(tmp_path_factory.mktemp("store")), federation.start, []
    for number in range(2):
        model = (latest := federation.learn(number, latest)).model
        weights = full_weights(base, model)
        release = export_release(
            store,
            checkpoint=base,
            weights=weights,
            labels=model.labels,
            windows=model.windows,
            version=f"v{number}",
        )
        made.append((release.folder, federation.score(number, model, CORPUS)))
    return made


CORPUS = [
    *notes(30, seed=9),
    Document("odd", "seen\x1b[2J today", (Span(0, 14, "CITY"),), frozenset({"CITY"})),
]


@pytest.fixture
def corpus(tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", CORPUS)
    return tmp_path / "corpus.jsonl"


def test_evaluate_gives_the_served_graph_the_scores_that_the_simulator_gave_its_weights(releases, corpus):
    (old, _), (new, step) = releases
    output = finer("evaluate", corpus, "--model", old, "--model", new, "--json", "--precision", "fp32")
    first, second = json.loads(output)["models"]
    assert first["types_lacking"] == ["DRUG", "SIGN"]
    assert second["micro"]["f1"] == step.micro_f1 > 90
    assert {name: counts["f1"] for name, counts in second["per_type"].items()} == step.per_type
    assert "missed" not in second


def test_evaluate_sets_two_models_side_by_side_and_lists_misses_only_on_request(releases, corpus):
    arguments = ["evaluate", corpus, "--model", releases[0][0], "--model", releases[1][0]]
    table = finer(*arguments)
    assert re.search(r"^DRUG +\d+ +- +- +- +100\.0 +100\.0 +100\.0$", table, re.M)
    assert re.search(r"^AGE +\d+( +100\.0){6} +\+0\.0$", table, re.M)
    shared, _, everything, _ = (line for line in table.splitlines() if line.startswith(("micro", "macro")))
    assert re.fullmatch(r"micro, shared types .* [+-]\d+\.\d", shared)
    assert not re.search("[+-]", everything)
    assert "seen" not in table
    assert "31  odd  0-14  CITY  seen\\x1b[2J today" in finer(*arguments, "--missed")


def test_evaluate_refuses_types_that_it_cannot_score(releases, corpus):
    with pytest.raises(FinerError, match="has no type 'drug'"):
        finer("evaluate", corpus, "--model", releases[0][0], "--type", "drug")
    with pytest.raises(FinerError, match="tags AGE, CITY, and none of DRUG"):
        finer("evaluate", corpus, "--model", releases[0][0], "--type", "DRUG")


@pytest.mark.parametrize("seed", range(5))
def test_the_scorer_agrees_with_seqeval(seed):
    rng = random.Random(seed)

    def spans():
        edges = [0, *sorted(rng.sample(range(1, 8), 4)), 8]
        return [Span(a, b, rng.choice("ABC")) for a, b in pairwise(edges) if rng.random() < 0.6]

    def tags(spans):
        marks = {at: f"{'BI'[at > s.start]}-{s.type}" for s in spans for at in range(s.start, s.end)}
        return [marks.get(at, "O") for at in range(8)]

    pairs = [(gold, rng.choice([gold, gold[1:], spans()])) for gold in (spans() for _ in range(60))]
    ours = score((Document("", "x" * 8, tuple(gold), frozenset("ABC")), found) for gold, found in pairs)
    theirs = classification_report(
        *([tags(pair[n]) for pair in pairs] for n in (0, 1)), mode="strict", scheme=IOB2, output_dict=True
    )
    for name, counts in {**ours.per_type, "micro avg": ours.micro}.items():
        expected = [100 * theirs[name][key] for key in ("precision", "recall", "f1-score")]
        assert [counts.precision, counts.recall, counts.f1] == pytest.approx(expected)
    assert ours.macro_f1 == pytest.approx(100 * theirs["macro avg"]["f1-score"])
