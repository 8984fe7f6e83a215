"""What a site makes of renamed, defined and retired types: in imports, its gate, its status and its store."""

import json

import pytest

from finer.cli.catalogue import show_types
from finer_core.errors import FinerError
from finer_core.release.names import TYPE_NAMES, ReleaseNames, UnknownType
from finer_core.trust.steward import Steward
from tests.node.lexicon import GOOD, WITH_DRUG, Site
from tests.services.rig import Federation, finer
from tests.serving.models import save_lexicon_model
from tests.trust.test_types import sign_as_the_release_did


@pytest.fixture
def site(tmp_path, lexicon_base):
    return Site(Federation(tmp_path, lexicon_base, sites=("a",), node={"tagger.precision": "fp32"}), count=10)


def change(site, *words):
    finer("steward", "types", "--dir", site.federation.steward, *words)
    site.run("join", site.federation.steward / "charter.txt")


def add(site, text, labels, *flags):
    """Import a note whose words have these labels. Return its stored spans' types, and its coverage."""
    starts = [text.index(word) for word in text.split()]
    spans = [
        {"start": start, "end": start + len(word), "type": label}
        for start, word, label in zip(starts, text.split(), labels, strict=True)
    ]
    (path := site.federation.folder / "one.jsonl").write_text(json.dumps({"text": text, "spans": spans}))
    site.run("add", path, *flags)
    (note,) = (n for n in site.home.examples.training() + site.home.examples.holdout() if n.text == text)
    return [span.type for span in note.spans], note.types


def test_an_import_takes_every_name_and_leaves_retired_types_out(site, tmp_path):
    change(site, "--rename", "DRUG=Medicine", "--rename", "CITY=City", "--retire", "AGE")
    (label_map := tmp_path / "map.csv").write_text("rx,Medicine\n")

    labels = ["Medicine", "DRUG", "medicine", "rx", "city", "AGE"]
    assert add(site, "a b c d e f", labels, "--map", label_map) == (["DRUG"] * 4 + ["CITY"], {"DRUG", "CITY"})
    assert add(site, "g h i", ["DRUG", "CITY", "AGE"], "--covers", "Medicine,AGE") == (["DRUG"], {"DRUG"})
    assert "DRUG is now called Medicine." in site.run("add", site.federation.folder / "one.jsonl")
    with pytest.raises(FinerError, match="only retired types"):
        add(site, "j", ["DRUG"], "--covers", "AGE")


@pytest.mark.parametrize(("retired", "kept"), [("medication", "Medication"), ("Medication", "medication")])
def test_a_retired_twin_leaves_its_name_and_its_spans_to_the_other(site, retired, kept):
    sign_as_the_release_did(Steward(site.federation.steward), "medication", "Medication")
    change(site)
    assert add(site, "a", [retired])[0] == [retired]
    with pytest.raises(FinerError, match="MEDICATION"):
        add(site, "b", ["MEDICATION"])

    change(site, "--retire", retired)

    assert add(site, "b c d", ["MEDICATION", retired, kept]) == ([kept] * 3, {kept})
    assert add(site, "a", [retired])[0] == [kept]


def test_a_retired_type_holds_no_model_back_until_it_is_reinstated(site):
    site.publish(WITH_DRUG)
    change(site, "--retire", "DRUG")
    without = site.publish(GOOD)
    assert site.served == without

    change(site, "--reinstate", "DRUG")
    again = site.publish(GOOD)
    assert site.states()[again] == "refused"


@pytest.mark.slow
def test_an_incumbent_is_stored_under_keys_without_its_retired_types(site, tmp_path):
    change(site, "--rename", "DRUG=Medicine", "--retire", "CITY")
    tags = ["O", "B-Medicine", "I-Medicine", "B-CITY", "I-CITY"]
    own = save_lexicon_model(tmp_path / "own", {"torvexin": "B-Medicine", "Zoe": "B-CITY"}, tags=tags)

    site.run("incumbent", own.folder)

    assert site.home.releases.current().types == ("DRUG",)


def test_callers_get_the_name_that_they_use_with_no_new_model(site):
    site.publish(WITH_DRUG)
    release = site.home.releases.current()
    assert ReleaseNames.read(release).shown == ("CITY", "DRUG")

    change(site, "--rename", "DRUG=Medicine", "--define", "Medicine=What is prescribed.", "--retire", "CITY")
    names = ReleaseNames.read(release)

    def answers(*asked, redacting=False):
        return names.answers(asked, redacting=redacting)

    assert (names.shown, names.definitions) == (("Medicine",), {"Medicine": "What is prescribed."})
    assert answers() == {"DRUG": "Medicine"}
    assert answers(redacting=True) == {"CITY": "CITY", "DRUG": "Medicine"}
    assert answers("DRUG", "CITY") == {"DRUG": "DRUG", "CITY": "CITY"}
    assert answers("Medicine") == answers("Medicine", "DRUG") == {"DRUG": "Medicine"}
    for unknown in ("SIGN", "medicine", "Oriel"):
        with pytest.raises(UnknownType, match=r"It has: Medicine\.") as caught:
            answers(unknown)
        assert unknown not in str(caught.value)

    said, report = site.run("status"), site.status()
    assert "Annotates: CITY (retired), Medicine (was DRUG)" in said and "\n  Medicine  " in said
    assert "DRUG" in report["gate"]["types"] and "DRUG" in report["examples"]["covering"]
    assert {row["key"]: row["name"] for row in report["types"]}["DRUG"] == "Medicine"


def test_the_names_in_the_store_come_back_after_damage_and_from_a_backup(site, tmp_path):
    change(site, "--rename", "DRUG=Medicine")
    (site.home.releases.folder / TYPE_NAMES).write_text("{")
    with pytest.raises(FinerError, match=TYPE_NAMES):
        site.home.releases.type_names()

    site.maintenance.repair_and_prune()
    assert site.home.releases.type_names().name("DRUG") == "Medicine"

    site.run("backup", tmp_path / "backup.tar")
    site.federation.command("again", "restore", tmp_path / "backup.tar")
    assert site.federation.node("again").releases.type_names().name("DRUG") == "Medicine"


def test_a_site_is_told_when_a_charter_came_without_its_annex(site, capsys):
    change(site, "--rename", "DRUG=Medicine")
    steward = Steward(site.federation.steward)
    steward.add_types(["DOSE"])
    site.home.accept_charter(steward.current().signed)

    listed = json.loads(site.run("types", "--json"))
    assert (listed["annex_version"], listed["charter_version"]) == (4, 5)
    show_types(site.home.identity.held_charter(), as_json=False)
    said = capsys.readouterr()
    assert "Medicine (was DRUG)" in said.out and "version 5 came without its annex" in said.err
