"""What `finer evaluate` says of assertion, codes and de-identification."""

import json

import pytest
from typer.testing import CliRunner

from finer.cli.main import build
from finer_core.clinical.scoring import annotated_values
from finer_core.errors import FinerError
from finer_core.text.spans import Details


def note(text, **marked):
    """Each keyword is a word of the text, with its type, or its type and further keys."""
    spans = [
        {"start": text.index(word), "end": text.index(word) + len(word)}
        | ({"type": more} if isinstance(more, str) else {"type": "DISEASE", **more})
        for word, more in marked.items()
    ]
    return json.dumps({"id": text[:3], "text": text, "spans": spans}) + "\n"


def evaluate(folder, notes, *flags):
    (path := folder / "notes.jsonl").write_text("".join(notes))
    result = CliRunner().invoke(
        build("evaluate"), ["evaluate", *map(str, (path, *flags))], catch_exceptions=False
    )
    return json.loads(result.stdout)["models"][0] if "--json" in flags else result.output


def test_assertion_and_codes_are_scored_on_the_given_spans(tmp_path, site_flags):
    absent = {"attributes": {"POLARITY": "NEG"}}
    notes = [
        note("No gout. Has podagra.", gout=absent | {"codes": ["X:G1"]}, podagra=absent | {"codes": ["P2"]}),
        note("Denies asthma. Possible lupus.", asthma={}, lupus={"attributes": {"certainty": "possible"}}),
    ]
    flags = ("--given-spans", "--assertions", "--concepts", *site_flags[:2])

    scores = evaluate(tmp_path, notes, *flags, "--json")

    counts = {name: (c["correct"], c["predicted"], c["support"]) for name, c in scores["assertions"].items()}
    assert counts == {"absent": (1, 2, 2), "possible": (1, 1, 1)}
    assert scores["concepts"] == {"DISEASE": {"right": 1, "spans": 2, "percent": 50}}
    assert ["absent", "2", "50.0", "50.0", "50.0"] in map(
        str.split, evaluate(tmp_path, notes, *flags).splitlines()
    )


def test_the_privacy_officer_sees_what_is_left_by_type_whatever_the_model_calls_it(tmp_path, release):
    notes = [
        note("Oriel Vask, MRN AB4471902", Vask="PATIENT", AB4471902="RECORD"),
        note("Seen with her son Xylo", Xylo="RELATIVE"),
        note("Stable on torvexin"),
        note("Stable"),
    ]

    alone = evaluate(tmp_path, notes, "--identifiers", "--json")["identifiers"]
    table = evaluate(tmp_path, notes, "--identifiers", "--model", release.folder)
    listed = evaluate(tmp_path, notes, "--identifiers", "--model", release.folder, "--missed")

    assert {name: share["right"] for name, share in alone["per_type"].items()} == {
        "PATIENT": 0,
        "RECORD": 1,
        "RELATIVE": 0,
    }
    assert (alone["notes_with_any_left"], alone["clean_notes_flagged"]) == (2, 0)
    assert ["all", "3", "2", "66.7"] in map(str.split, table.splitlines())
    assert "Notes with any identifier left: 1 of 2." in table
    assert "had text hidden: 1 of 2." in table
    assert ("Xylo" in table, "Xylo" in listed) == (False, True)


def test_a_map_brings_a_corpus_to_the_models_names(tmp_path, release):
    (names := tmp_path / "map.csv").write_text("Medication,DRUG\n*,-\n")
    notes = [note("torvexin for gout", torvexin="Medication", gout="Problem")]

    scores = evaluate(tmp_path, notes, "--model", release.folder, "--map", names, "--json")

    assert {name: counts["f1"] for name, counts in scores["per_type"].items()} == {"DRUG": 100}


@pytest.mark.parametrize(
    ("flag", "message"), [("--assertions", "no span has an attribute"), ("--concepts", "no span has a code")]
)
def test_a_score_that_the_corpus_cannot_give_is_refused(tmp_path, flag, message):
    with pytest.raises(FinerError, match=message):
        evaluate(tmp_path, [note("gout", gout="DISEASE")], "--given-spans", flag)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("Negated", "true", {"absent"}),
        ("Negated", "false", set()),
        ("assertion", "associated_with_someone_else", {"other"}),
        ("Route", "other", set()),
    ],
)
def test_an_attribute_counts_by_its_name_and_value(name, value, expected):
    assert annotated_values(Details(((name, value),))) == expected
