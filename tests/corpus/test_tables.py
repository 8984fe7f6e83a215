import pytest

from finer_core.corpus.catalogue import read_label_map, resolve_labels
from finer_core.corpus.patients import PatientList
from finer_core.errors import FinerError
from finer_core.text.spans import Document
from tests.corpus.samples import SAVES

CATALOGUE = ("NAME", "DRUG", "HOSPITAL", "PHONE_NUMBER")
MAP = "label,type\nMédecin,NAME\nOther,-\n"
LABELS = dict.fromkeys(["Médecin", "Other", "Drug", "phone number"], "a line 1")
RESOLVED = {"Médecin": "NAME", "Other": None, "Drug": "DRUG", "phone number": "PHONE_NUMBER"}


def saved(tmp_path, content):
    (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "table"


def note(name, patient=None, text="Well."):
    return Document(name, text, (), frozenset(), patient)


@pytest.mark.parametrize(
    "content",
    [
        *(save(MAP) for save in SAVES.values()),
        "Médecin\tname\nOther\t-\n",
        'sep=;\nOur labels;;\n;;\nNote;Type;Label\n"a; b";NAME;Me\u0301decin\n;-;OTHER\n',
        ", Médecin , NAME,\n,Other,-,\n",
        '{"Médecin": "NAME", "Other": null}',
    ],
)
def test_a_map_means_the_same_however_it_was_saved(tmp_path, content):
    assert resolve_labels(LABELS, read_label_map(saved(tmp_path, content)), CATALOGUE) == RESOLVED


def test_every_unknown_label_is_refused_with_the_nearest_name():
    labels = {"Hospitals": "a line 2", "Med": "b line 5", "Other": "b line 6"}
    with pytest.raises(FinerError) as error:
        resolve_labels(labels, {"Med": "RUG", "Other": ""}, CATALOGUE)
    assert str(error.value).splitlines()[:3] == [
        "a line 2: Hospitals is not in the catalogue (the nearest name is HOSPITAL).",
        "b line 5: the map turns Med into RUG, and RUG is not in the catalogue (the nearest name is DRUG).",
        "b line 6: the map gives no type for Other.",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [("a,NAME\na,DRUG\n", "line 2: .*another type"), ("a,b,c\n", "3 column"), ('{"a": 1}', "other than")],
)
def test_an_ambiguous_map_is_refused(tmp_path, content, cause):
    with pytest.raises(FinerError, match=cause):
        read_label_map(saved(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        "n1,007\n0412,p2\nn3,\n",
        'Patient ID;Ward;File name\r\n="007";7;N1.txt\r\np2;7;412\r\n;7;n3.txt\r\n'.encode("utf-16"),
    ],
)
def test_patients_are_found_as_spreadsheets_list_them(tmp_path, content):
    patients = PatientList(saved(tmp_path, content))
    found = [patients.assign(note(name), place="x").patient for name in ("n1", "0412", "n3")]
    assert found == ["007", "p2", None]


@pytest.mark.parametrize(
    ("content", "notes", "cause"),
    [
        ("secret,secret1\nsecret,secret2\n", [], "lines 1 and 2"),
        ("secret,1.23457E+11\n", [], "scientific notation"),
        ('secret,"secret1\nn2,secret2\n', [], "never closed"),
        ("n1,secret1\n", [note("secret")], "no row"),
        ("secret,secret1\n", [note("secret", "secret2")], "another patient"),
        ("secret,secret1\n", [note("secret"), note("secret", text="Ill.")], "different text"),
    ],
)
def test_a_doubtful_patient_is_refused_without_naming_anyone(tmp_path, content, notes, cause):
    with pytest.raises(FinerError, match=cause) as error:
        patients = PatientList(saved(tmp_path, content))
        for each in notes:
            patients.assign(each, place="x")
    assert "secret" not in str(error.value)
