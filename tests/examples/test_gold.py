"""A site's own gold set, as `finer node add --holdout` stores it."""

from dataclasses import replace

import pytest

from finer.demo.notes import TASKS, generate
from finer_core.text.spans import Document

FIRST, SECOND = map(frozenset, TASKS)
NOTES = [replace(note, patient=f"p{n // 2}") for n, note in enumerate(generate(60, seed=0, split="train"))]
GOLD, SIBLINGS = NOTES[:40:2], NOTES[1:40:2]


def anonymous(notes):
    return [replace(note, patient=None) for note in notes]


def test_a_gold_set_is_held_out_whole_and_is_nothing_to_learn_from(store):
    store.add((note.annotated_for(FIRST) for note in NOTES[40:]), declared=FIRST)
    training, holdout = store.training(), store.holdout()

    added = store.add(GOLD, gold=True, declared=FIRST | SECOND)

    assert (added.new, added.gold_set_aside, store.revision(), store.counts().gold) == (20, 0, 2, 20)
    assert (store.holdout(), store.training()) == (holdout + GOLD, training)
    assert (store.covered_types(), store.declared()) == (FIRST, dict.fromkeys(FIRST, 1))
    assert (store.add(GOLD, gold=True).unchanged, store.revision()) == (20, 2)


@pytest.mark.parametrize("gold", [GOLD, anonymous(GOLD)], ids=["named", "named later"])
def test_no_later_import_trains_on_a_gold_note_or_its_patient_or_changes_its_spans(store, gold):
    store.add(gold, gold=True)
    copies = [replace(note, patient=f"other{n}") for n, note in enumerate(GOLD)]

    added = store.add([*SIBLINGS, *(replace(note, spans=()) for note in GOLD), *copies])

    assert (added.kept_out, store.training(), store.counts().gold) == (60, [], 20)
    assert store.holdout()[:40] == GOLD + SIBLINGS


def test_a_gold_set_corrects_its_own_spans_and_takes_over_notes_that_were_held_out(store):
    store.add(anonymous(NOTES))
    held = store.holdout()
    assert held and store.add(held, gold=True).merged == len(held)

    store.add([replace(note, spans=()) for note in held], gold=True)
    store.add(NOTES)

    assert not {note.id for note in held} & {note.id for note in store.training()}
    assert all(note.spans == () for note in store.holdout() if note.id in {each.id for each in held})


@pytest.mark.parametrize("retired", [False, True])
@pytest.mark.parametrize("named", [True, False])
def test_a_note_or_patient_that_has_been_in_training_is_no_gold(store, retired, named):
    store.add(GOLD if named else anonymous(GOLD))
    training = store.training()
    trained = len(training)
    if retired:
        store.drop_training(upto=1, within=FIRST | SECOND)

    added = store.add([*SIBLINGS, *(replace(note, spans=()) for note in GOLD)], gold=True)

    assert 0 < trained < 20
    assert (added.in_training, added.gold_set_aside) == ((0, 2 * trained) if retired else (trained, trained))
    assert store.counts().gold == len(store.holdout()) == 2 * (20 - trained)
    store.add(SIBLINGS)
    assert store.training() == ([] if retired else training)


def test_a_gold_note_whose_patient_turns_out_to_be_in_training_is_set_aside_for_good(store):
    store.add(SIBLINGS)
    training = store.training()
    store.add(anonymous(GOLD), gold=True)

    assert store.add(GOLD).gold_set_aside == len(training)
    assert (store.training(), store.counts().gold) == (training, 20 - len(training))
    store.drop_training(upto=9, within=FIRST | SECOND)
    store.add(GOLD)
    assert store.training() == []


def test_a_patient_whom_only_the_privacy_ledger_remembers_is_no_gold(store):
    added = store.add(GOLD[:3], gold=True, spent={store.keys(GOLD[0]).patient, store.keys(GOLD[1]).content})

    assert (added.gold_set_aside, store.holdout()) == (2, [GOLD[2]])


def test_a_patient_stays_out_of_training_until_their_last_note_is_forgotten(store, tmp_path):
    store.add(GOLD, gold=True)
    store.add(SIBLINGS)
    store.erase(store.withdraw(patients=[], documents=[note.id for note in GOLD]))
    store.add(Document("late", f"Late note {n}.", (), FIRST, note.patient) for n, note in enumerate(GOLD))
    assert store.training() == []

    store.erase(store.withdraw(patients=[note.patient for note in GOLD], documents=[]))

    left = b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir())
    assert [key for note in GOLD for key in store.keys(note) if key in left] == []
