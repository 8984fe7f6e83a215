"""Choosing notes to annotate, writing them out, and taking the corrections back."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from finer.cli import data, node
from finer.node.admin.privacy_report import report
from finer.node.admin.suggest import suggest_from_store
from finer_core.choosing.doubts import Doubts, doubts
from finer_core.choosing.likeness import SeenTexts
from finer_core.choosing.ranking import by_doubt
from finer_core.choosing.request import Request
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.errors import FinerError
from finer_core.text.spans import Document, Span
from finer_core.text.windows import Window
from tests.examples.test_node_add import home  # noqa: F401
from tests.serving.models import lexicon_release

NAME = frozenset({"NAME"})


def prose(seed, words=30):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices("abcdefghij", k=5)) for _ in range(words))


NOTES = [Document(f"doc-{n}", f"😀\r\nOriel Vask {prose(n)}", (), frozenset(), f"mrn-{n}") for n in range(60)]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("suggest"))


@pytest.fixture
def site(home, release):  # noqa: F811
    home.examples.add(NOTES)
    return home


def run(*arguments):
    return CliRunner().invoke(node.app, list(map(str, arguments)), catch_exceptions=False).stdout


def records(folder):
    return [json.loads(line) for line in (folder / "notes.jsonl").read_text().splitlines()]


def test_doubt_is_about_the_chosen_types_alone_and_counts_a_word_once():
    window = Window(b"", np.array([[0, 3], [4, 7], [8, 11]]), slice(0, 3))
    logits = np.log(np.array([[0.6, 0.4, 0], [0.9, 0.1, 0], [0.5, 0, 0.5]], np.float32) + 1e-9)
    assert sorted(doubts("Ann ann flu", [window], [logits], [1]).doubt) == pytest.approx([0, 0.4], abs=1e-5)


def test_a_note_loses_its_worth_once_its_doubts_are_settled_and_length_counts_against_it():
    def about(**doubt):
        return Doubts(np.array(list(map(ord, doubt)), np.uint32), np.array(list(doubt.values()), np.float32))

    found = [about(a=0.5), about(a=0.5, b=0.1), about(c=0.3), about(d=0.5), about()]
    assert list(by_doubt(["x", "x", "x", "x " * 99, "."], found, lambda note: True)) == [1, 2, 3, 0, 4]
    assert list(by_doubt(["x"] * 3, found[:3], lambda note: note != 1)) == [0, 2]


def test_a_copied_note_is_a_near_duplicate_and_one_that_shares_a_heading_is_not():
    seen = SeenTexts([f"BP 120/80. {prose(1, 200)}"])
    assert not seen.add_if_new(f"bp 95/60.\r\n{prose(1, 200)} {prose(2, 10)}")
    assert seen.add_if_new(f"BP 120/80. {prose(1, 60)} {prose(3, 140)}")
    assert seen.add_if_new("ok") and not seen.add_if_new("OK")


def test_a_node_suggests_no_held_out_patient_or_near_duplicate_and_owns_up(site, release, tmp_path):
    store, out = site.examples, tmp_path / "out"
    store.add([Document("gold", "Other words.", (), NAME, "mrn-1")], gold=True)
    store.add([Document("done", NOTES[2].text + " Signed.", (), NAME, "another")])
    store.add([replace(note, id="copy", text=note.text + " Copied.") for note in NOTES[3:9]])
    free = {note.patient for note in store.unannotated(upto=store.revision(), seed=0)} - {"mrn-2"}
    assert "LEFT THE SEALED STORE" not in report(site)

    said = run(
        "suggest", "--dir", site.folder, "--model", release.folder, "--out", out, "--to=jsonl", "--count=99"
    )
    assert sorted(record["patient"] for record in records(out)) == sorted(free) and "mrn-1" not in free
    assert all({"start": 3, "end": 13, "type": "NAME"} in record["spans"] for record in records(out))
    page = " ".join(report(site).split())
    assert "LEFT THE SEALED STORE" in page and f"wrote {len(free)} notes" in page
    assert not any(word in said + page + site.audit().path.read_text() for word in ("Oriel", "mrn-", "doc-"))

    store.add(replace(note, types=NAME) for note in NOTES)
    assert free.isdisjoint(note.patient for note in store.holdout())


def test_a_corrected_task_replaces_its_unannotated_copy(site, release, tmp_path):
    options = ("--model", release.folder, "--count", 3, "--type", "NAME", "--json")
    assert json.loads(run("suggest", "--dir", site.folder, "--out", tmp_path / "out", *options))["notes"] == 3
    tasks = json.loads((path := tmp_path / "out/tasks.json").read_text())
    tasks[0]["annotations"] = tasks[0]["predictions"]
    path.write_text(json.dumps(tasks))

    added = json.loads(run("add", path, "--dir", site.folder, "--covers", "NAME", "--json"))
    assert (added["new"], added["merged"], added["store"]["unannotated"]) == (0, 1, 59)
    (original,) = (note for note in NOTES if note.id == tasks[0]["data"]["doc_id"])
    assert site.examples.training() == [replace(original, spans=(Span(3, 13, "NAME"),), types=NAME)]


def test_a_note_that_is_forgotten_while_the_model_reads_is_not_written(site, release, tmp_path):
    store, out = site.examples, tmp_path / "out"
    first, *others = list(store.unannotated(upto=1, seed=0))[:3]

    def forget(stage, total):
        store.withdraw(patients=[first.patient], documents=[])

    suggest_from_store(site, str(release.folder), Request(by="doubt", sample=3), out, "jsonl", forget)
    assert {record["id"] for record in records(out)} == {note.id for note in others}


def test_a_site_under_a_budget_suggests_nothing_and_reports_an_earlier_choice(
    site, release, tmp_path, monkeypatch
):
    run(
        "suggest",
        "--dir",
        site.folder,
        "--model",
        release.folder,
        "--out",
        tmp_path / "earlier",
        "--sample=1",
        "--count=1",
    )
    monkeypatch.setenv("FINER_NODE_POLICY__DP__EPSILON", "3")
    with pytest.raises(FinerError, match="is under a privacy budget"):
        run(
            "suggest",
            "--dir",
            site.folder,
            "--model",
            release.folder,
            "--out",
            tmp_path / "out",
            "--by=random",
        )
    assert not (tmp_path / "out").exists() and "Before this budget" in report(site)


def test_without_a_node_it_chooses_and_pre_annotates_from_files(release, tmp_path, capsysbinary):
    write_jsonl(notes := tmp_path / "notes.jsonl", NOTES[:4])
    write_jsonl(done := tmp_path / "done.jsonl", [replace(NOTES[0], types=NAME)])
    options = ("--model", release.folder, "--annotated", done, "--patient-field", "patient", "--to", "brat")
    assert "--patients" in run("suggest", notes, "--out", tmp_path / "out", *options)
    rows = (tmp_path / "out/patients.csv").read_text().split()
    assert sorted(rows[1:]) == [f"doc-{n},mrn-{n}" for n in (1, 2, 3)]

    data.app(["convert", str(notes), "--model", str(release.folder), "--type", "NAME"], standalone_mode=False)
    written = [json.loads(line) for line in capsysbinary.readouterr().out.splitlines()]
    assert [(r["id"], r["suggested_by"], r["types"]) for r in written] == [
        (n.id, "1", ["NAME"]) for n in NOTES[:4]
    ]
    with pytest.raises(FinerError, match=r"no type 'Name'\. Choose from DRUG, NAME"):
        run("suggest", notes, "--out", tmp_path / "other", "--model", release.folder, "--type", "Name")
