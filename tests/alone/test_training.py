"""`finer train` and `finer export`, on the toy language."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForTokenClassification
from typer.testing import CliRunner

from finer.cli.main import build
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.export.huggingface import import_classifier
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.release.store import ReleaseStore
from finer_core.text.scoring import score
from finer_core.weights.checkpoint import open_checkpoint
from tests.learning.tiny import notes
from tests.simulate.test_commands import finer

pytestmark = pytest.mark.xdist_group("alone")

OLD, NEW = ("AGE", "CITY"), ("DRUG", "SIGN")
QUICK = ["--rounds", 2, "--set", "batch_size=8", "--set", "learning_rate=0.002", "--set", "dropout=0"]
TEST = notes(60, seed=99)


def written(path, documents):
    write_jsonl(path, documents)
    return path


def engine(release):
    return load_engine(release, EngineOptions(device="cpu", precision="fp32"))


def f1(store):
    release = ReleaseStore(store).current()
    found = find_entities(engine(release), [note.text for note in TEST])
    scores = score(zip(TEST, found, strict=True)).per_type
    return {name: scores[name].f1 for name in release.types}


@pytest.fixture(scope="module")
def first(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    patients = [replace(note, patient=f"p{n // 2}") for n, note in enumerate(notes(200, types=OLD))]
    source = written(folder / "old.jsonl", patients)
    return folder / "store", finer(
        "train", source, "--out", folder / "store", "--encoder", base.folder, *QUICK
    )


@pytest.fixture
def store(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "store")


def test_one_command_takes_annotations_to_a_promoted_and_scored_release(first):
    store, said = first
    release = ReleaseStore(store).current()

    assert release.types == OLD and min(f1(store).values()) > 95
    assert "Round 2 of 2" in said and f"Release {release.version} is promoted. Next" in said
    assert 10 < sum(counts.support for counts in ReleaseStore(store).scores(release.version).values()) < 40
    assert not any(
        notes(1)[0].text.encode() in path.read_bytes() for path in store.rglob("*") if path.is_file()
    )


def test_a_second_run_adds_types_and_keeps_those_that_its_notes_leave_unmarked(store, tmp_path):
    lowered = [
        replace(
            note,
            spans=tuple(replace(s, type=s.type.lower()) for s in note.spans),
            types=frozenset({"drug", "sign"}),
        )
        for note in notes(200, seed=1, types=NEW)
    ]
    (tmp_path / "map.csv").write_text("drug,DRUG\nsign,SIGN\n")
    finer(
        "train",
        written(tmp_path / "new.jsonl", lowered),
        "--out",
        store,
        "--map",
        tmp_path / "map.csv",
        *QUICK,
    )

    assert ReleaseStore(store).current().version.startswith("2-")
    assert {name: value > 90 for name, value in f1(store).items()} == dict.fromkeys(OLD + NEW, True)


def test_a_run_that_ruins_a_type_is_refused_and_the_store_serves_what_it_did(store, tmp_path):
    before = ReleaseStore(store).current()
    source = written(tmp_path / "new.jsonl", notes(200, seed=1, types=NEW))
    ruinous = ["--set", "learning_rate=1", "--set", "later_rate_scale=1"]
    arguments = ["train", source, "--out", store, *QUICK, *ruinous]
    done = CliRunner().invoke(build("train"), list(map(str, arguments)), catch_exceptions=False)

    assert (done.exit_code, "REFUSED release 2-" in done.stdout) == (3, True)
    assert ReleaseStore(store).current() == before


def test_a_student_learns_from_its_teachers_word_on_unannotated_notes(base, first, tmp_path):
    (pile := tmp_path / "pile.jsonl").write_text(
        "".join(json.dumps({"text": n.text}) + "\n" for n in notes(200, seed=3))
    )
    out = ["--out", tmp_path / "student", "--encoder", base.folder]
    said = finer("train", "--unannotated", pile, "--teacher", first[0], "--covers", "CITY", *out, *QUICK)

    student = ReleaseStore(tmp_path / "student")
    assert student.current().types == ("CITY",) and f1(student.folder)["CITY"] > 95
    assert "Against the teacher" in said and student.scores(student.current().version) == {}


def test_an_export_gives_transformers_the_same_logits_and_finer_the_same_entities(store, tmp_path):
    assert "can memorise" in finer("export", store, "--out", tmp_path / "export")
    ours = engine(ReleaseStore(store).current())
    model, loading = AutoModelForTokenClassification.from_pretrained(
        tmp_path / "export", output_loading_info=True
    )
    (window,) = ours.windower.split(TEST[0].text)
    theirs = model(torch.tensor(window.input_ids)[None]).logits[0, window.first_pieces].detach().numpy()

    assert not loading["missing_keys"] and tuple(model.config.id2label.values()) == ours.release.labels.names
    assert ours.logits([window])[0] == pytest.approx(theirs, abs=1e-3)
    again = import_classifier(open_checkpoint(tmp_path / "export"), ReleaseStore(tmp_path / "again"), "1")
    texts = [note.text for note in TEST]
    spans = (
        [[(e.start, e.end, e.type) for e in note] for note in find_entities(each, texts)]
        for each in (ours, engine(again))
    )
    assert next(spans) == next(spans)
    stray = np.zeros((len(window.first_pieces), len(ours.release.labels)), np.float32)
    stray[:, 0], stray[1, 2] = 5, 6  # an I- after O, which a lenient reading takes for an entity
    assert [
        each.processor.decoder().feed([window], [stray], last=True) for each in (ours, engine(again))
    ] == [[], []]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {notes} --out {folder}", "holds what `finer train` did not make"),
        ("train {notes} --out {store} --encoder {other}", "is not the .* that release 1-"),
        ("train {notes} --unannotated {notes} --out {folder}/new --encoder {base}", "Give --teacher"),
        ("train --unannotated {notes} --out {store}", "has a mention"),
        ("train --unannotated {notes} --teacher {store} --covers DOSE --out {store}", "It finds AGE, CITY"),
        ("export {store} --out {store}", "exists already"),
        ("export {base} --out {folder}/new", "neither a release nor"),
    ],
)
def test_what_cannot_work_is_refused_and_changes_no_release(base, store, tmp_path, command, message):
    other = shutil.copytree(base.folder, tmp_path / "other")
    (other / "vocab.txt").write_text("")
    places = {"notes": written(tmp_path / "notes.jsonl", notes(20)), "base": base.folder, "other": other}
    with pytest.raises(FinerError, match=message):
        finer(*command.format(folder=tmp_path, store=store, **places).split())
    assert len(ReleaseStore(store).names()) == 1


def test_damaged_weights_are_not_trained_on(store, tmp_path):
    (ReleaseStore(store).current().folder / "trained.safetensors").write_bytes(b"")
    with pytest.raises(FinerError, match="missing or damaged"):
        finer("train", written(tmp_path / "notes.jsonl", notes(20)), "--out", store)
