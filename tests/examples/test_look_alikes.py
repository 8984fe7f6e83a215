"""Ids that differ only as spreadsheets and people change them."""

import sqlite3
from contextlib import closing

import pytest

from finer_core.corpus.ids import fold
from finer_core.errors import FinerError
from finer_core.text.spans import Document

TYPES = frozenset({"NAME"})
USUAL = [("10234", "10234.0"), ("10234.0", "10234"), ("010234", "10234.0"), ("MRN007", "mrn7")]


def note(patient, number=0, *, id=None):
    return Document(id or f"note {number}", f"Text {number}.", (), TYPES, patient)


def stored(store):
    return sorted(document.patient for document in store.training() + store.holdout())


def forget(store, *patients, documents=(), verdict=None, spent=()):
    found = store.withdraw(patients=patients, documents=documents, look_alikes=verdict)
    store.erase(found, spent=spent)
    return found.training + found.holdout + found.retired, found.look_alikes, found.undecided


@pytest.fixture
def as_released(open_store, tmp_path):
    """Takes the store back to the tables of release 0.1.0, and opens it again."""

    def reopened():
        with closing(sqlite3.connect(tmp_path / "store/examples.db")) as connection:
            connection.executescript(
                "DROP TABLE spellings; DROP TABLE reserved; DROP INDEX gold_notes; PRAGMA user_version = 2;"
                "ALTER TABLE notes DROP COLUMN gold; ALTER TABLE state DROP COLUMN unfolded;"
                "ALTER TABLE notes DROP COLUMN unannotated_since;"
                "ALTER TABLE notes DROP COLUMN origin; DROP TABLE former_texts;"
            )
        return open_store()

    return reopened


@pytest.mark.parametrize(
    "other", ["10234.0", "10234.00", "10234,0", "0010234", " 10 234\xa0", "\u200b10234", "\uff110234"]
)
def test_a_number_keeps_its_fold_through_a_spreadsheet(other):
    assert fold(other) == "10234"


def test_ids_that_differ_in_more_keep_their_own_folds():
    ids = ["1", "10", "100", "10,000", "1.5", "1.05", "1.50", "0", "a1", "a10", "a1.0", "a-1", "b1"]

    assert len(set(map(fold, ids))) == len(ids)
    assert (fold("MRN 007"), fold("000")) == ("mrn7", "0")


@pytest.mark.parametrize("together", [True, False])
def test_an_import_with_a_look_alike_is_refused_whole(store, together):
    first = [note("10234", 1)]
    store.add([] if together else first)

    with pytest.raises(FinerError, match="--look-alikes same") as refusal:
        store.add([*first * together, note("7", 2), note("10234.0", 3)])

    assert "10234" not in str(refusal.value)
    assert stored(store) == ["10234"] * (not together)


def test_the_same_patient_gets_one_spelling_and_is_forgotten_by_either(store):
    added = store.add([note("Ab 12", 1), note("AB12", 2), note("AB12", 1)], look_alikes="same")
    store.add([note("AB12", 3)])

    assert (added.respelled, stored(store), store.split_patients()) == (2, ["Ab 12"] * 3, 0)
    assert forget(store, "AB12") == (3, 0, ())


def test_distinct_patients_stay_two_and_a_third_spelling_is_not_guessed(store):
    store.add([note("012", 1), note("12", 2)], look_alikes="distinct")
    store.add([note("12", 3)])

    with pytest.raises(FinerError, match="2 patients who were called distinct"):
        store.add([note("12.0", 4)], look_alikes="same")
    assert (store.split_patients(), forget(store, "12.0", verdict="same")) == (0, (0, 3, (1,)))
    assert forget(store, "12", verdict="same") == (2, 1, ())
    assert stored(store) == ["012"]


def test_a_released_store_that_split_a_patient_keeps_its_keys_and_gives_no_clean_receipt(store, as_released):
    store.add([note("10234", 1), note("10234.0", 2), note("5", 3), note("05", 4)], look_alikes="distinct")
    before = store.training_keys(), store.holdout()
    store = as_released()

    assert store.split_patients() == 2
    with pytest.raises(FinerError, match="--look-alikes"):
        store.add([note("5", 5)])
    store.add([note("5", 3), note("05", 4)], look_alikes="same")
    assert (store.training_keys(), store.holdout()) == before
    assert forget(store, "5", "10234") == (3, 1, (2,))
    assert forget(store, "10234", verdict="distinct") == (0, 1, ())
    assert forget(store, "10234", verdict="same") == (1, 0, ())
    assert stored(store) == []


@pytest.mark.parametrize("released", [False, True])
def test_a_document_is_found_by_a_look_alike_of_any_of_its_ids(store, as_released, released):
    store.add([note("p", 1, id="Note 7"), note("p", 1, id="0412"), note("p", 2, id="412.0")])
    store = as_released() if released else store

    assert forget(store, documents=["note7"]) == (0, 1, (1,))
    assert forget(store, documents=["412.0"]) == (1, 1, (1,))
    assert forget(store, documents=["412.0"], verdict="same") == (1, 0, ())


@pytest.mark.parametrize(("first", "later"), USUAL)
@pytest.mark.parametrize("fate", ["retired", "forgotten"])
def test_another_spelling_brings_no_new_budget_where_only_a_hash_is_left(
    store, as_released, first, later, fate
):
    store.add([note(first, 1)])
    [(_, key)] = store.training_keys()
    store.drop_training(upto=1, within=TYPES) if fate == "retired" else forget(store, first)
    store, spent = as_released(), {key} if fate == "forgotten" else ()

    with pytest.raises(FinerError, match="--look-alikes"):
        store.add([note(later, 2)], spent=spent)
    assert forget(store, later, spent=spent) == ((0, 1, (1,)) if fate == "retired" else (0, 0, ()))
    store.add([note(later, 2)], spent=spent, look_alikes="same")
    assert [keys.patient for keys in store.training_keys()] == [key]


@pytest.mark.parametrize("has_spent", [True, False])
def test_a_forgotten_patient_is_remembered_only_for_a_spent_budget(store, has_spent):
    store.add([first := note("Ab 12", 1)])
    spent = {store.keys(first).patient} if has_spent else set()
    forget(store, "Ab 12", spent=spent)

    if has_spent:
        with pytest.raises(FinerError, match="as it was first imported"):
            store.add([note("ab12", 2)], spent=spent, look_alikes="same")
    else:
        assert store.add([note("ab12", 2)]).new == 1
