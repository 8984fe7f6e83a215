"""Imports that would give a patient a second privacy budget."""

import pytest

from finer.node.storage.example_payers import PayerCheck
from finer.node.storage.privacy_ledger import PrivacyLedger
from finer_core.errors import FinerError
from finer_core.privacy.attestation import Charge, PrivacyAttestation
from finer_core.text.spans import Document

TYPES = frozenset({"NAME"})


def charge(number):
    return Charge(id=bytes([number]), oldest=1, unit="patient", noise=1, sampling_rate=1, steps=1)


class Node:
    def __init__(self, store, path):
        self.store, self.ledger = store, PrivacyLedger(path, store.trained_keys)

    def add(self, per_patient=True, *, answers=None, **texts):
        notes = [Document(f"{who} {text}", text, (), TYPES, who) for who in texts for text in texts[who]]
        payers = PayerCheck(self.ledger, per_patient, **answers or {})
        return self.store.add(notes, payers=payers, place=lambda: "line 1")

    def spend(self):
        number, units = len(self.ledger.charges()) + 1, [keys.patient for keys in self.store.training_keys()]
        self.ledger.charge(charge(number), number=number, units=units)

    def forget(self, *patients):
        self.store.erase(self.store.withdraw(patients=patients, documents=()))

    def lose_a_round(self):
        charges = (*self.ledger.charges(), charge(99))
        fields = {"federation": "", "site": "", "charter_version": 1, "audit_entries": 0, "audit_digest": ""}
        self.ledger.note_ahead(PrivacyAttestation(charges=charges, **fields), signed=True)
        self.ledger.reconcile(self.store.trained_keys(), unsigned=False)

    def group(self, patient):
        return self.ledger.groups().get(self.store.keys(Document("", "", (), TYPES, patient)).patient)


@pytest.fixture
def node(store, tmp_path):
    """Ann has paid for round 1, with the texts x and y."""
    node = Node(store, tmp_path / "privacy.sqlite")
    node.add(ann="xy")
    node.spend()
    assert node.group("ann") == 1
    return node


@pytest.mark.parametrize("fate", ["stored", "retired", "forgotten"])
def test_one_text_gives_a_patient_away_and_the_former_id_still_works(node, fate):
    if fate == "retired":
        node.store.drop_training(upto=1, within=TYPES)
    elif fate == "forgotten":
        node.forget("ann")
    before = node.store.training()

    with pytest.raises(FinerError, match=r"^line 1: .*--shared-text"):
        node.add(bob="ya", cat="b")
    assert node.store.training() == before
    assert node.add(ann="xyz").shared_text_judged == 0


def test_a_patient_who_has_not_paid_yet_is_not_stored_twice_either(node):
    node.add(bob="a")

    with pytest.raises(FinerError, match="--shared-text"):
        node.add(cat="a")
    node.forget("bob")
    assert node.add(cat="a").new == 1


def test_ids_that_were_shuffled_are_refused_whatever_is_said_of_one_patient(node):
    node.add(bob="a")
    node.spend()
    node.forget("ann", "bob")

    for answer, message in ((None, "--shared-text"), ("same", "both have spent")):
        with pytest.raises(FinerError, match=message):
            node.add(bob="xy", answers={"shared_text": answer})


def test_a_new_id_takes_over_the_spend_once_the_former_is_forgotten(node):
    same = {"shared_text": "same"}
    with pytest.raises(FinerError, match="still has this patient"):
        node.add(bob="xy", answers=same)
    node.forget("ann")
    with pytest.raises(FinerError, match="one to one"):
        node.add(bob="x", cat="y", answers=same)

    assert node.add(bob="xy", answers=same).shared_text_judged == 1
    node.spend()
    assert (node.group("bob"), node.add(bob="xy").unchanged) == (1, 2)
    with pytest.raises(FinerError, match="--shared-text"):
        node.add(ann="x")


def test_a_stock_phrase_is_asked_about_once_and_not_at_all_if_three_patients_have_it(node):
    node.add(bob="x", answers={"shared_text": "distinct"})
    node.add(cat="xs", dan="s", eve="s")

    assert node.add(fay="sx").new == 2
    assert len(node.store.training()) == 9


def test_texts_are_not_compared_without_a_budget_for_each_patient(node):
    assert node.add(False, bob="xy").new == 2


def test_after_lost_rounds_each_import_says_whether_its_patients_are_new(node):
    node.add(bob="a")
    node.store.drop_training(upto=2, within=TYPES)
    node.lose_a_round()

    node.add(ann="z")
    with pytest.raises(FinerError, match="--lost-rounds"):
        node.add(cat="b")
    assert node.add(cat="b", answers={"lost_rounds": "charge"}).charged_lost_rounds == 1
    node.add(dan="c", answers={"lost_rounds": "spare"})
    node.ledger.close_gap()
    node.add(eve="d")

    assert [node.group(name) for name in ("ann", "bob", "cat", "dan", "eve")] == [1, 2, 2, None, None]
