"""The steward's changes to the catalogue, and the annex that carries them."""

import json

import pytest

from finer_core.errors import FinerError
from finer_core.text.type_names import TypeEntry, TypeNames
from finer_core.trust.charter import CharterError, SignedCharter
from finer_core.trust.check_set import CheckSet
from finer_core.trust.keys import Keys
from finer_core.trust.type_changes import TypeChanges, is_near
from tests.trust.test_armor import ways_to_save
from tests.trust.test_commands import finer, init

__all__ = ["init"]


@pytest.fixture
def types(federation):
    return lambda *words: finer("steward", "types", "--dir", federation.steward.folder, *words)


def sign_as_the_release_did(steward, *names):
    """Add types with no check of their names."""
    held = steward.current()
    old = held.charter
    changes = {"version": old.version + 1, "history": (*old.history, held.digest), "types": old.types + names}
    signed = SignedCharter.sign(old.model_copy(update=changes), Keys.load(steward.key_file(1)).signing)
    steward.charter_file.write_bytes(signed.file_content)


def rename(steward, old, new):
    steward.change_types(TypeChanges(rename=[(old, new)]))
    return steward.current()


def name_at(identity):
    return identity.held_charter().type_names.name("DRUG")


@pytest.mark.parametrize(
    "pair",
    [
        *("Dosage Dosgae", "DRUG Drugs", "SideEffect side_effect", "PAÍS PAIS", "Medication edication"),
        *("Temperature Tempratures", "Cell \N{CYRILLIC CAPITAL LETTER ES}ell"),
    ],
)
def test_a_slip_is_near(pair):
    one, other = pair.split()
    assert is_near(one, other) and is_near(other, one)


@pytest.mark.parametrize(
    "pair", ["T047 T048", "Height Weight", "DNA RNA", "DATE DOSE", "Organ Organism", "cell_line cell_type"]
)
def test_real_types_of_one_corpus_are_not_near(pair):
    assert not is_near(*pair.split())


def test_a_near_name_needs_insisting_and_a_twin_is_never_taken(types, federation):
    with pytest.raises(FinerError, match=r"DRUGS is very like the type DRUG.*--allow-similar"):
        types("DRUGS")
    types("DRUGS", "Side effect", "--allow-similar")
    held = federation.steward.current()

    for words in (["drug"], ["side-EFFECT"], ["--rename", "DRUGS=Drug"], ["Dose", "dose"]):
        with pytest.raises(FinerError, match="is taken by the type"):
            types(*words, "--allow-similar")
    types("DRUG")
    assert federation.steward.current() == held
    assert held.annex is None


def test_the_first_charter_keeps_its_names_apart_too(init, tmp_path):
    with pytest.raises(FinerError, match="is taken"):
        init("--type=Dosage", "--type=dosage", "--allow-similar")
    with pytest.raises(FinerError, match="very like"):
        init("--type=Date", "--type=Data")
    assert "Date, Data" in init("--type=Date", "--type=Data", "--allow-similar")


def test_a_type_is_renamed_defined_retired_and_reinstated_under_one_key(types, federation):
    types("Dosgae", "pH=7", "--define", "pH=7=Neutral, as in pH=7.")
    types("--rename", "Dosgae=Dosage", "--define", "Dosage= How much,\n such as 5 mg. ", "--retire", "DRUG")

    assert types().splitlines() == [
        "DRUG (retired)",
        "Dosage (was Dosgae)",
        "    How much, such as 5 mg.",
        "pH=7",
        "    Neutral, as in pH=7.",
    ]
    assert federation.steward.current().charter.types == ("DRUG", "Dosgae", "pH=7")

    listed = json.loads(
        types("--rename", "Dosgae=Dose", "--define", "Dose=", "--reinstate", "DRUG", "--json")
    )
    assert not listed["types"][0]["retired"]
    assert listed["types"][1] == {
        "name": "Dose",
        "key": "Dosgae",
        "earlier_names": ["Dosage", "Dosgae"],
        "retired": False,
        "definition": "",
    }
    assert "Dosgae (was Dose; was Dosage)" in types("--rename", "Dose=Dosgae")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--retire", "Medicin"], r"no type is called Medicin\. Did you mean Medicine\?"),
        (["--rename", "Medicine"], "has no equals sign"),
        (["--rename", "Medicine=O"], "outside any entity"),
        (["--rename", "Medicine="], "1 to 100 printable"),
        (["--rename", "AGE=DRUG"], r"taken by the type DRUG \(now Medicine\)"),
        (["--define", "AGE=\x1b[2J"], "all printable"),
        (["--define", f"AGE={'x' * 2001}"], "at most 2,000"),
        (["--retire", "DRUG"], "at least one type"),
        (["AGE"], "--reinstate"),
    ],
)
def test_a_refused_change_signs_none_of_the_others(types, federation, words, problem):
    types("AGE", "--rename", "DRUG=Medicine")
    types("--retire", "AGE")
    held = federation.steward.current()

    with pytest.raises(FinerError, match=problem):
        types("--define", "DRUG=Fine.", *words)
    assert federation.steward.current() == held


def test_twins_that_the_release_signed_are_mended_by_retiring_one(types, federation):
    sign_as_the_release_did(federation.steward, "medication", "Medication")
    assert "WARNING: medication and Medication differ only" in types("DOSE")

    assert "WARNING" not in types("--retire", "Medication")
    with pytest.raises(FinerError, match="Retire or rename one"):
        types("--reinstate", "Medication")
    assert "medication (retired)\nMedication\n" in types(
        "--reinstate", "Medication", "--retire", "medication"
    )


def test_a_check_set_is_read_by_any_name_and_kept_under_keys(types, federation, tmp_path):
    types("AGE", "--rename", "DRUG=Medicine")
    types("--retire", "AGE")
    (path := tmp_path / "public.conll").write_text("Gave\tO\naspirin\tB-Medicine\nat\tO\nforty\tB-AGE\n")

    finer("steward", "check-set", "--dir", federation.steward.folder, path)

    pinned = CheckSet.read_signed(federation.steward.check_set_file, federation.steward.current().charter)
    assert [([span.type for span in d.spans], d.types) for d in pinned.documents] == [(["DRUG"], {"DRUG"})]


def test_the_annex_survives_mail_and_one_that_is_cut_short_is_refused(federation, tmp_path):
    held, path = rename(federation.steward, "DRUG", "Medicine"), tmp_path / "received.txt"
    for content in ways_to_save(held.file_content.decode()):
        path.write_bytes(content)
        assert SignedCharter.read(path) == held

    path.write_bytes(held.file_content[:-60])
    with pytest.raises(FinerError, match="cut short"):
        SignedCharter.read(path)


def test_a_member_keeps_its_newest_annex_whatever_is_withheld_or_replayed(federation):
    steward, site = federation.steward, federation.a
    first, second = rename(steward, "DRUG", "Medicine"), rename(steward, "DRUG", "Remedy")
    steward.add_types(["DOSE"])
    third = steward.current()

    assert site.accept_charter(second.signed) and name_at(site) == "DRUG"
    assert site.accept_charter(second.signed, second.signed_annex)
    assert not site.accept_charter(second.signed, first.signed_annex)
    assert site.accept_charter(third.signed)
    assert (name_at(site), site.held_charter().annex_version) == ("Remedy", second.charter.version)
    site.join(steward.charter_file)
    assert site.held_charter() == third


def test_only_the_present_steward_can_sign_an_annex_and_only_for_its_own_charters(federation, strangers):
    steward, site = federation.steward, federation.a
    old_key, held = Keys.load(steward.key_file(1)).signing, steward.current()
    names = TypeNames(entries=(TypeEntry(key="DRUG", renamed=("Wrong",)),))
    for annex in (
        SignedCharter.sign(held.charter, federation.hub, names).signed_annex,
        SignedCharter.sign(strangers.steward.current().charter, old_key, names).signed_annex,
    ):
        with pytest.raises(CharterError, match="annex was not signed for this charter"):
            site.accept_charter(held.signed, annex)

    by_old_key = SignedCharter.sign(held.charter, old_key, names).signed_annex
    site.accept_charter(held.signed, by_old_key)
    steward.rotate()
    assert site.accept_charter(steward.current().signed) and name_at(site) == "DRUG"
    with pytest.raises(CharterError, match="annex was not signed"):
        site.accept_charter(steward.current().signed, by_old_key)


def test_names_outlast_a_rotation_and_reach_a_new_member(federation):
    rename(federation.steward, "DRUG", "Medicine")
    federation.steward.rotate()

    assert name_at(federation.admit("c")) == "Medicine"
