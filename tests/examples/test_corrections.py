"""Corrections to stored notes: what an import changes, adding spans only, and amended texts."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from finer.cli import node
from finer.node.storage.example_payers import PayerCheck
from finer.node.storage.examples import Corrections
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer_core.corpus.amending import amended
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.privacy.attestation import Charge
from finer_core.text.spans import Document, Span
from tests.examples.test_look_alikes import as_released  # noqa: F401
from tests.examples.test_node_add import home  # noqa: F401

BOTH, DATES = frozenset({"NAME", "DATE"}), frozenset({"DATE"})
TEXT = "Oriel Vask was sene on Monday by Dr Quorn, and again on Friday in bed {}."
AMEND = Corrections(amended=True)


def note(number=0, *marked, text=TEXT, types=BOTH, patient=None):
    text = text.format(number)
    found = [(text.index(words), words, name) for words, name in marked or [("Oriel Vask", "NAME")]]
    spans = tuple(sorted(Span(at, at + len(words), name) for at, words, name in found))
    return Document(f"n{number}", text, spans, types, patient)


def mended(document):
    return amended(document, document.text.replace("sene", "first seen"))


def stored(store):
    return store.training() + store.holdout()


def sides(store):
    return [{each.id for each in side} for side in (store.training(), store.holdout())]


FULL = note(0, ("Oriel Vask", "NAME"), ("Quorn", "NAME"), ("Monday", "DATE"))
FIXED = note(0, ("Dr Quorn", "NAME"), ("Monday", "DATE"), ("Friday", "DATE"))


def test_a_dry_run_shows_what_the_import_then_does_and_records_nothing(home, tmp_path):  # noqa: F811
    def add(document, *options):
        write_jsonl(path := tmp_path / "notes.jsonl", [document])
        arguments = ["add", str(path), "--dir", str(home.folder), *options]
        return CliRunner().invoke(node.app, arguments, catch_exceptions=False).stdout

    add(FULL)
    log = home.audit().path.read_text()
    shown, planned = add(FIXED, "--dry-run"), json.loads(add(FIXED, "--dry-run", "--json"))
    assert (stored(home.examples), home.examples.revision(), home.audit().path.read_text()) == (
        [FULL],
        1,
        log,
    )
    assert planned["spans"] == {
        "DATE": {"added": 1, "changed": 0, "removed": 0},
        "NAME": {"added": 0, "changed": 1, "removed": 1},
    }
    assert planned["places"] == {"corrected": [f"{tmp_path}/notes.jsonl line 1"]}
    assert ["NAME", "0", "1", "1"] in map(str.split, shown.splitlines()) and "nothing was changed" in shown

    assert json.loads(add(FIXED, "--json")) == planned | {"dry_run": False}
    assert stored(home.examples) == [FIXED]
    assert "notes.jsonl" not in home.audit().path.read_text()
    assert "BESIDE" in add(mended(FIXED), "--dry-run")
    assert "1 stored notes have their text replaced" in add(mended(FIXED), "--amended")
    assert json.loads(add(mended(FULL), "--add-only", "--json"))["spans"]["NAME"]["added"] == 1


def test_adding_only_keeps_every_stored_span_even_against_a_longer_one(store):
    store.add([FULL])
    added = store.add([FIXED], corrections=Corrections(add_only=True))
    assert (added.overlaps, added.corrected) == (1, 0)
    assert stored(store)[0].spans == (*sorted(FULL.spans), FIXED.spans[-1])


def test_an_amended_text_carries_the_other_types_spans_but_not_an_edited_one(store):
    store.add([FULL])
    text = "Re: " + TEXT.replace("Quorn", "Quorne")
    added = store.add([note(0, ("Monday", "DATE"), text=text, types=DATES)], corrections=AMEND)
    assert stored(store) == [note(0, ("Oriel Vask", "NAME"), ("Monday", "DATE"), text=text)]
    assert (added.new, added.merged, added.amended) == (0, 1, 1)
    assert added.spans == {"NAME": {"added": 0, "changed": 0, "removed": 1}}


@pytest.mark.parametrize("gold", [False, True])
def test_amended_notes_keep_their_sides_also_through_later_imports(open_store, gold):
    store, fresh, notes = open_store(), open_store("fresh"), [note(n) for n in range(40)]
    store.add(notes, gold=gold)
    before = sides(store)
    fresh.add(map(mended, notes))
    assert sides(fresh) != before and before[1]

    assert store.add(map(mended, notes), gold=gold, corrections=AMEND).amended == 40
    assert set(stored(store)) == set(map(mended, notes)) and sides(store) == before
    assert store.add((replace(mended(n), spans=()) for n in notes), gold=gold).merged == 40
    assert sides(store) == before

    revision = store.revision()
    assert store.add(notes).superseded == 40 and store.revision() == revision
    assert store.add(notes, gold=gold, corrections=AMEND).amended == 40
    assert set(stored(store)) == set(notes) and sides(store) == before


def test_a_note_that_the_release_stored_can_be_amended(store, as_released):  # noqa: F811
    store.add([FULL])
    (store := as_released()).add([mended(FULL)], corrections=AMEND)
    assert stored(store) == [mended(FULL)]


def test_an_amended_unannotated_note_stays_out_of_training_if_it_was(store):
    def trainable():
        return {each.id for each in store.unannotated(upto=store.revision(), seed=0)}

    notes = [note(n).annotated_for(frozenset()) for n in range(40)]
    store.add(notes)
    before = trainable()
    store.add(map(mended, notes), corrections=AMEND)
    assert trainable() == before and len(before) < store.counts().unannotated == 40


def test_a_version_that_was_stored_beside_its_wrong_one_takes_that_one_in(store):
    notes = [note(n) for n in range(40)]
    store.add(notes)
    trained = sides(store)[0]
    assert store.add(map(mended, notes)).beside == 40
    trained |= sides(store)[0]
    store.add(map(mended, notes), corrections=AMEND)
    assert sorted(stored(store), key=hash) == sorted(map(mended, notes), key=hash)
    assert sides(store)[0] == trained


def test_an_id_alone_replaces_nothing(store):
    store.add([replace(FULL, patient="ann")])
    others = [replace(mended(FULL), patient="bob"), note(0, text="Oriel Vask has gout.", patient="ann")]
    assert store.add(others, corrections=AMEND).new == 2
    unclear = amended(FULL, FULL.text.replace("sene", "seen"))
    assert store.add([unclear], corrections=AMEND).not_amended == 1
    assert len(stored(store)) == 3


def test_only_an_import_that_may_correct_a_note_amends_it(store):
    store.add([note(1)], gold=True)
    store.add([note(2, patient="ann")])
    before = store.training(), store.holdout(), store.counts()
    assert all(before)
    for document, gold in ((note(1), False), (note(2), True), (note(2).annotated_for(frozenset()), False)):
        assert store.add([mended(document)], gold=gold, corrections=AMEND).not_amended == 1
    assert (store.training(), store.holdout(), store.counts()) == before


def test_an_amended_document_gets_no_new_budget_and_stops_an_update_under_way(store, tmp_path):
    ledger = PrivacyLedger(tmp_path / "privacy.sqlite", store.trained_keys)
    store.add([wrong := replace(FULL, patient="ann")])
    charge = Charge(id=b"1", oldest=1, unit="document", noise=1, sampling_rate=1, steps=1)
    ledger.charge(charge, number=1, units=[store.keys(wrong).content])
    payers, unit = PayerCheck(ledger, per_patient=False), store.keys(mended(wrong)).content

    store.add([mended(wrong)], payers=payers, corrections=replace(AMEND, dry_run=True))
    assert unit not in ledger.groups() and store.withdrawals() == 0
    store.add([mended(wrong)], payers=payers, corrections=AMEND)
    assert ledger.groups()[unit] == 1 and store.withdrawals() == 1


def test_forgetting_an_amended_note_reaches_back_to_its_first_text(open_store, tmp_path):
    store, backup = open_store(), open_store("backup")
    wrong = next(each for each in map(note, range(9)) if backup.add([each]) and each in backup.training())
    store.add([wrong])
    store.add([replace(mended(wrong), patient="ann")], corrections=AMEND)

    found = store.withdraw(patients=["ann"], documents=[])
    store.erase(found)
    assert (found.training, found.retired, found.revisions) == (1, 0, {(1, 2)})
    assert backup.withdraw_hashed(sorted(found.keys)).training == 1
    files = b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir())
    assert not any(store.keys(version).content in files for version in (wrong, mended(wrong)))
