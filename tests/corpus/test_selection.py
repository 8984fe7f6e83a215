"""--map and --covers, with a catalogue and without."""

import json

import pytest
from typer.testing import CliRunner

from finer.cli.data import app
from finer_core.corpus.catalogue import catalogue_type, resolve_labels
from finer_core.corpus.catalogued import own_catalogue
from finer_core.corpus.reading import DEFAULTS
from finer_core.corpus.report import Finding
from finer_core.corpus.selection import load_selected
from finer_core.errors import FinerError
from tests.corpus.samples import JSONL, mentions, record

NESTED = record("Vask ward 4", (0, 11, "Place"), (0, 4, "name"))


def resolved(labels, label_map=None, covered=()):
    return resolve_labels(
        dict.fromkeys(labels.split(), "a line 1"), label_map or {}, ("NAME", "DRUG"), covered
    )


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").write_text(JSONL + NESTED + record("Well", types=["DRUG"], patient="p"))
    (tmp_path / "map").write_text("name,PERSON\n*,-\n")
    return tmp_path / "notes"


def test_labels_outside_the_coverage_need_not_be_in_the_catalogue():
    assert resolved("drug NAME Age", covered={"DRUG"}) == {"drug": "DRUG", "NAME": None, "Age": None}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [("NAME Drugs", "Drugs would be left out.*marked DRUG"), ("Medication Age", "Age, Med")],
)
def test_what_may_be_a_covered_type_under_another_name_is_left_out_only_by_the_map(labels, cause):
    with pytest.raises(FinerError, match=f"a line 1: .*{cause}.*--map"):
        resolved(labels, covered={"NAME", "DRUG"})
    assert "DRUG" not in resolved(labels, {"*": "-"}, {"NAME", "DRUG"}).values()


def test_a_star_stands_for_the_labels_that_nothing_else_names():
    label_map = {"*": "-", "name_*": "NAME", "NAME_DRUG": "DRUG", "[a]*": "DRUG"}
    found = resolved("NAME-first Name_drug DRUG ab [a]b", label_map)
    assert list(found.values()) == ["NAME", "DRUG", None, None, "DRUG"]
    assert resolved("DRUG Age", label_map, {"DRUG"}) == {"DRUG": "DRUG", "Age": None}


def test_only_a_near_name_is_suggested():
    with pytest.raises(FinerError, match=r"Age is not in the catalogue\.\n.*NAEM .*nearest name is NAME"):
        resolved("Age NAEM")
    with pytest.raises(FinerError, match=r"Age is not in the catalogue\. Name one of its types: DRUG, NAME"):
        catalogue_type("Age", ("NAME", "DRUG"), place="--covers")


def test_a_corpus_is_loaded_as_an_import_would_keep_it(notes):
    corpus = load_selected(notes, covers=["NAME", "DATE"])
    assert mentions(corpus) == [("Zoë Quorn", "NAME"), ("Oriel Vask", "NAME"), ("Vask", "NAME")]
    assert [d.types for d in corpus.documents] == [{"NAME", "DATE"}] * 3
    assert corpus.report.findings[Finding.UNCOVERED] == 1
    assert load_selected(notes).types == {"NAME", "name", "DRUG", "Place"}


def test_training_alone_adds_no_type_beyond_the_coverage(notes):
    assert own_catalogue([notes], ["DATE"], None, DEFAULTS, covered=["drug"], max_characters=99) == [
        "DATE",
        "drug",
    ]


def test_check_counts_what_is_kept_and_what_is_left_out(notes):
    arguments = ["check", str(notes), "--covers", "NAME,DATE"]
    summary = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert (summary["documents"], summary["with_patient"]) == (3, 0)
    assert (summary["mentions"], summary["left_out"]) == ({"DATE": 0, "NAME": 3}, {"DRUG": 1, "Place": 1})
    assert "Left out: DRUG 1, Place 1." in CliRunner().invoke(app, arguments).stdout


def test_convert_writes_the_types_of_the_map(notes):
    lines = CliRunner().invoke(app, ["convert", str(notes), "--map", str(notes.with_name("map"))]).stdout
    records = list(map(json.loads, lines.splitlines()))
    assert [(r["types"], [s["type"] for s in r["spans"]]) for r in records] == [(["PERSON"], ["PERSON"])] * 3


@pytest.mark.parametrize(
    ("rows", "cause"), [("*,-\n", "leave nothing"), ("NAME,A\nDRUG,\n", "no type for DRUG")]
)
def test_a_map_that_an_import_would_refuse_is_refused(notes, rows, cause):
    notes.with_name("map").write_text(rows)
    with pytest.raises(FinerError, match=cause):
        load_selected(notes, label_map=notes.with_name("map"))
