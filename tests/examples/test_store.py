import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from finer.demo.notes import TASKS, generate
from finer_core.errors import FinerError
from finer_core.text.spans import Document, Span
from finer_core.trust.sealing import Sealer

FIRST, SECOND = map(frozenset, TASKS)
NOTES = generate(200, seed=0, split="train")
ANONYMOUS = [replace(note, patient=None) for note in NOTES]


def everything(store):
    return store.training() + store.holdout()


def ids(documents):
    return {document.id for document in documents}


def on_disk(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir())


def test_about_a_tenth_is_held_out_by_patient_in_order_of_import(store):
    notes = generate(1000, seed=1, split="train")
    store.add(notes)
    held = {note.patient for note in store.holdout()}
    assert store.holdout() == [note for note in notes if note.patient in held]
    assert store.training() == [note for note in notes if note.patient not in held]
    assert 60 < store.counts().holdout < 140


def test_the_hold_out_follows_the_key_and_survives_its_rotation(open_store, tmp_path):
    first, again, other = open_store("a"), open_store("b"), open_store("c", key=7)
    Sealer.load(tmp_path / "key1").rotate()
    first.add(NOTES), again.add(NOTES[::-1]), other.add(NOTES)
    assert ids(first.holdout()) == ids(again.holdout()) != ids(other.holdout())


def test_a_store_refuses_another_key(open_store):
    open_store()
    with pytest.raises(FinerError, match="not sealed with the key"):
        open_store(key=7)


def test_nothing_about_a_note_is_stored_in_the_clear(store, tmp_path):
    store.add(NOTES)
    stored = on_disk(tmp_path)
    assert b"NAME" in stored
    assert not any(text.encode() in stored for n in NOTES for text in (n.id, n.patient, n.text[:12]))


def test_adding_again_changes_nothing_even_if_the_import_contradicts_itself(store):
    documents = [*NOTES, replace(ANONYMOUS[0], spans=())]
    assert store.add(documents).repeated == 1
    before = everything(store)
    again = store.add(documents)
    assert (again.new, again.merged, again.unchanged, store.revision()) == (0, 0, 200, 1)
    assert everything(store) == before


def test_two_notes_with_one_id_are_both_kept(store):
    store.add([NOTES[0]])
    store.add([replace(NOTES[1], id=NOTES[0].id)])
    assert len(everything(store)) == 2


def test_a_note_annotated_later_for_more_types_is_merged(store):
    store.add(note.annotated_for(FIRST) for note in NOTES)
    assert store.covered_types() == FIRST
    assert store.add(note.annotated_for(SECOND) for note in ANONYMOUS[:50]).merged == 50
    assert set(store.training(after=1) + store.holdout(after=1)) == set(NOTES[:50])
    assert ids(store.training(upto=1) + store.holdout(upto=1)) == ids(NOTES[50:])
    assert store.covered_types() == FIRST | SECOND


def test_a_correction_replaces_its_types_across_other_white_space(store):
    spans = (Span(0, 5, "NAME"), Span(18, 22, "DISEASE"), Span(24, 28, "DOSE"))
    store.add(
        [Document("a", "Oriel Vask.\r\nHas  gout, 5 mg", spans, frozenset({"NAME", "DISEASE", "DOSE"}))]
    )
    spans = (Span(0, 10, "NAME"), Span(17, 21, "NAME"), Span(26, 28, "UNIT"))
    added = store.add([Document("b", "Oriel Vask . Has gout , 5 mg", spans, frozenset({"NAME", "UNIT"}))])
    [note] = everything(store)
    found = [(note.text[span.start : span.end], span.type) for span in note.spans]
    assert found == [("Oriel Vask", "NAME"), ("gout", "DISEASE"), ("5 mg", "DOSE")]
    assert added.overlaps == 2


def test_naming_patients_later_leaks_nothing_into_or_out_of_the_hold_out(store, open_store):
    reference = open_store("reference")
    reference.add(NOTES)
    store.add(ANONYMOUS)
    trained = ids(store.training())
    store.add(NOTES)
    assert ids(store.training()) == ids(reference.training())
    assert ids(store.holdout()) == ids(reference.holdout()) - trained
    assert store.counts().set_aside == len(ids(reference.holdout()) & trained) > 0


def test_a_deleted_training_note_never_returns_to_the_hold_out(store):
    store.add(ANONYMOUS)
    trained = ids(store.training())
    store.drop_training(upto=1, within=FIRST | SECOND)
    store.add(NOTES)
    assert store.counts().set_aside and not ids(store.holdout()) & trained


def test_a_text_that_many_patients_share_is_never_on_both_sides(store):
    store.add(NOTES)
    patients = [store.holdout()[0].patient, store.training()[0].patient]
    store.add(Document("x", "No change.", (), FIRST, patient) for patient in patients)
    assert "x" in ids(store.training()) - ids(store.holdout())


def test_retention_deletes_only_old_training_notes_within_the_types(store):
    store.add([*(note.annotated_for(FIRST) for note in NOTES[:100]), *NOTES[100:150]])
    store.add(note.annotated_for(FIRST) for note in NOTES[150:])
    training, holdout = ids(store.training()), store.holdout()
    assert store.drop_training(upto=1, within=FIRST) == len(training & ids(NOTES[:100]))
    assert ids(store.training()) == training - ids(NOTES[:100])
    assert (store.holdout(), store.revision()) == (holdout, 2)


def test_deleted_notes_leave_no_bytes_behind_while_the_store_is_open_elsewhere(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "store/examples.db")) as other:
        other.execute("SELECT * FROM state").fetchall()
        sealed = []
        for types in (FIRST, SECOND):
            store.add(note.annotated_for(types) for note in NOTES)
            sealed += [
                row[0][30:50] for row in other.execute("SELECT sealed FROM notes WHERE side = 'training'")
            ]
        # Reading the file here would release this process's locks on it.
        files = [str(path) for path in (tmp_path / "store").iterdir()]
        assert sealed[-1] in subprocess.check_output(["cat", *files])
        store.drop_training(upto=2, within=FIRST | SECOND)
        remains = subprocess.check_output(["cat", *files])
    assert not any(piece in remains for piece in sealed)


IMPORTER = """
import sys
from pathlib import Path
from finer.demo.notes import generate
from finer.node.storage.examples import ExampleStore
from finer_core.trust.sealing import Sealer

def pause(stage):
    print(stage, flush=True)
    input()

def notes():
    yield from generate(2, seed=5, split="test")
    pause("reading")

folder = Path(sys.argv[1])
store = ExampleStore(folder / "store/examples.db", Sealer.load(folder / "key1"))
store.add(notes(), on_stored=lambda: pause("storing"))
"""


@pytest.mark.parametrize("killed", [False, True])
def test_another_process_sees_all_of_an_import_or_none(open_store, tmp_path, killed):
    store = open_store()
    command = [sys.executable, "-c", IMPORTER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as importer:
        assert importer.stdout.readline() == "reading\n"
        store.add(NOTES[:5])
        print(file=importer.stdin, flush=True)
        assert importer.stdout.readline() == "storing\n"
        assert (len(everything(open_store())), store.revision()) == (5, 1)
        if killed:
            importer.kill()
        else:
            importer.communicate("\n\n")
    assert (len(everything(store)), store.revision()) == ((5, 1) if killed else (7, 2))
