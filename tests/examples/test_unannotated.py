"""Notes without labels, as `finer node add --unannotated` stores them."""

import json
from dataclasses import replace

import pytest

from finer.demo.notes import TASKS, generate
from finer.node.admin.forget import forget
from tests.examples.test_node_add import add, home  # noqa: F401

FIRST = frozenset(TASKS[0])
NOTES = [replace(note, patient=f"p{n // 2}") for n, note in enumerate(generate(120, seed=0, split="train"))]
PLAIN = [note.annotated_for(frozenset()) for note in NOTES]


def unannotated(store):
    return set(store.unannotated(upto=store.revision(), seed=0))


def test_they_are_no_examples_and_none_of_a_held_out_patient_trains(store):
    store.add(NOTES[::2], declared=FIRST)
    before = store.training(), store.holdout(), store.training_keys(), store.counts()

    assert store.add(PLAIN).new == 60
    assert (store.training(), store.holdout(), store.training_keys()) == before[:3]
    assert store.counts() == replace(before[3], unannotated=60)
    held_out = {note.patient for note in store.holdout()}
    assert held_out and unannotated(store) == {note for note in PLAIN[1::2] if note.patient not in held_out}
    assert list(store.unannotated(upto=1, seed=0)) == []


def test_they_move_no_annotated_note_even_by_naming_its_patient(store):
    store.add(replace(note, patient=None) for note in NOTES[20:])
    store.add((replace(note, patient=None) for note in NOTES[:20]), gold=True)
    before = store.training(), store.holdout(), store.revision()

    assert store.add(PLAIN).left_without_patient == 120
    assert (store.training(), store.holdout(), store.revision()) == before


def test_annotating_one_later_puts_it_where_it_would_have_gone(open_store):
    direct, later = open_store("direct"), open_store("later")
    later.add(PLAIN)
    for store in (direct, later):
        store.add(NOTES[:40:2], gold=True)
        store.add(NOTES[40:], declared=FIRST | frozenset(TASKS[1]))

    assert set(later.training()) == set(direct.training()) and set(later.holdout()) == set(direct.holdout())
    assert later.training_keys() == direct.training_keys() and later.counts().gold == 20
    assert later.counts().unannotated == 20 and not unannotated(later)


def test_retiring_examples_keeps_them_and_a_new_key_reseals_them(store):
    store.add(PLAIN[1::2])
    store.add(note.annotated_for(FIRST) for note in NOTES[::2])
    kept = unannotated(store)

    assert store.drop_training(upto=store.revision(), within=FIRST) > 0
    assert store.reseal() == 60 + store.counts().holdout
    assert kept and unannotated(store) == kept


@pytest.fixture
def export(tmp_path):
    rows = ({"note_id": n.id, "body": n.text, "MRN": n.patient} for n in NOTES)
    (tmp_path / "notes.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return "notes.jsonl", "--unannotated", "--text-field", "body"


def test_the_command_seals_them_by_patient_and_forget_reaches_them(home, export):  # noqa: F811
    assert "120 notes name no patient" in add(home, *export).stdout
    done = add(home, *export, "--patient-field", "mrn")
    assert "120 merged" in done.stdout and "0 notes for training, 0 held out, 120 unannotated" in done.stdout
    stored = b"".join(path.read_bytes() for path in home.folder.rglob("*") if path.is_file())
    assert not any(note.text[:30].encode() in stored for note in NOTES)

    patient = min(unannotated(home.examples), key=lambda note: note.id).patient
    assert forget(home, patients=[patient], documents=[]).training_notes == 2
    assert home.examples.counts().unannotated == 118
    assert patient not in {note.patient for note in unannotated(home.examples)}


def test_a_wrong_field_or_a_budget_adds_nothing(home, export, monkeypatch):  # noqa: F811
    refused = add(home, *export, "--patient-field", "person")
    assert refused.returncode == 1 and "--patient-field" in refused.stderr
    monkeypatch.setenv("FINER_NODE_POLICY__DP__EPSILON", "3")
    assert "never train under a privacy budget" in add(home, *export).stderr
    assert home.examples.revision() == 0


def test_a_text_file_is_forgotten_by_the_name_that_brat_gives_it(home, tmp_path):  # noqa: F811
    (tmp_path / "archive").mkdir()
    (tmp_path / "archive/n1.txt").write_text(NOTES[0].text)
    (tmp_path / "archive/patients.csv").write_text("document,patient\nn1,p1\n")
    assert "--format" in add(home, "archive", "--unannotated").stderr
    add(home, "archive", "--unannotated", "--format", "text", "--patients", "archive/patients.csv")
    assert forget(home, patients=[], documents=["n1"]).training_notes == 1


def test_a_rounded_patient_is_refused_and_missing_ids_are_counted(home, tmp_path):  # noqa: F811
    (tmp_path / "notes.csv").write_text("accession,text,mrn\n7,Seen today.,1.23457E+11\n")
    assert "has rounded an id" in add(home, "notes.csv", "--unannotated", "--patient-field", "mrn").stderr
    assert "1 notes have no id" in add(home, "notes.csv", "--unannotated").stdout
