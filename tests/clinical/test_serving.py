"""The clinical options through a real tagger, its client, `finer tag` and a backfill."""

import json
import subprocess
import sys

import pytest
from grpc import StatusCode

from benchmarks.tagbench.process import running_tagger
from finer.client import Client, Note, TaggingError
from finer_core.release.names import TYPE_NAMES
from finer_core.release.store import ReleaseStore
from finer_core.text.type_names import TypeEntry, TypeNames
from tests.backfill.archives import backfill, written
from tests.clinical.site import NOTE, RULES, clinical_release, write_site
from tests.tagger.calls import SMALL, found

pytestmark = pytest.mark.xdist_group("clinical")


def test_each_entity_says_whether_it_holds_when_and_of_whom(client):
    entities = client.tag(NOTE, assertions=True, concepts=True, offset_unit="utf16").entities
    said = {e.text: (e.assertion.certainty, e.assertion.time, e.assertion.subject) for e in entities}
    by_text, utf16 = {e.text: e for e in entities}, NOTE.encode("utf-16-le")

    assert said["chest pain"] == ("absent", "current", "patient")
    assert said["gout"] == said["torvexin"] == ("present", "current", "patient")
    assert said["pulmonary embolism"][0] == "possible"
    assert said["appendectomy"][1] == "historical"
    assert said["breast cancer"][2] == "other"
    assert said["headache"][1] == "hypothetical"
    assert by_text["Zelvamol"].section == "allergies"
    (cue,) = by_text["chest pain"].assertion.cues
    assert utf16[2 * cue.start : 2 * cue.end].decode("utf-16-le") == "Denies"
    codes = {e.text: [c.code for c in e.concepts] for e in entities if e.type == "DISEASE"}
    assert codes == {"gout": ["G1"], "pulmonary embolism": ["P2"], "PE": ["P2"], "breast cancer": []}


def test_a_request_that_asks_for_nothing_clinical_gets_the_models_entities_alone(client):
    result = client.tag(NOTE)

    assert found(result) == [("NAME", "Oriel Vask"), ("DRUG", "torvexin"), ("DRUG", "Zelvamol")]
    assert {(e.source, e.assertion, e.concepts) for e in result.entities} == {(None, None, None)}
    assert "torvexin" not in client.tag(NOTE, redaction="placeholder").redacted_text


def test_redaction_hides_identifiers_and_known_values_and_keeps_what_the_rules_keep(client):
    note = Note(f"{NOTE} Tell QUILL,  marta.", known=[{"type": "NAME", "text": "Marta Quill"}])

    (result,) = client.tag_batch([note], identifiers=True, redaction="placeholder")

    first, *_, last = result.redacted_text.splitlines()
    assert first == "😀 [NAME], MRN [MRN], bed [BED]. Seen [DATE], again [DATE]. Call [PHONE]."
    assert "Has gout, on torvexin." in result.redacted_text
    assert "quill" not in last.lower()
    assert "marta" not in last
    assert {e.source for e in result.entities} == {"model", "pattern", "term", "known"}
    assert {e.text for e in result.entities} == {""}


def test_surrogates_agree_across_calls_replicas_and_backfill_and_differ_between_keys(
    client, release, site_flags, tmp_path
):
    notes = [Note(NOTE, "p1"), Note(f"{NOTE}\n" * 40, "p1"), Note(NOTE, "p2")]
    records = [{"id": str(n), "text": note.text, "patient": note.patient} for n, note in enumerate(notes)]
    (source := tmp_path / "notes.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))

    def backfilled(name, flags):
        backfill(source, release.folder, tmp_path / name, "--surrogates", *flags)
        return [line["redacted_text"] for line in written(tmp_path / name)]

    one, repeated, other = served = [r.redacted_text for r in client.tag_batch(notes, surrogates=True)]
    with (
        running_tagger(release.folder, *SMALL, *site_flags, "--text-workers", 1) as replica,
        Client(replica.address, insecure=True) as second,
    ):
        assert [r.redacted_text for r in second.tag_batch(notes, surrogates=True)] == served

    assert repeated == f"{one}\n" * 40
    assert other != one
    assert backfilled("same", site_flags) == served
    assert backfilled("other", write_site(tmp_path / "site", key=bytes(range(1, 33))))[0] != one


def test_finer_tag_prints_what_a_backfill_writes(tagger, release, site_flags, tmp_path):
    (tmp_path / "notes").mkdir()
    (path := tmp_path / "notes/a.txt").write_text(NOTE)
    flags = ("--assertions", "--concepts", "--identifiers")
    command = [sys.executable, "-m", "finer", "tag", path, "--server", tagger.address, "--insecure", "--json"]

    printed = json.loads(subprocess.run([*command, *flags], capture_output=True, check=True).stdout)
    backfill(path.parent, release.folder, tmp_path / "out", *flags, *site_flags)

    assert printed["entities"] == written(tmp_path / "out")[0]["entities"]
    assert {"assertion", "section", "concepts", "source"} <= printed["entities"][0].keys()


def test_rules_and_type_names_change_without_a_restart_and_broken_rules_change_nothing(tmp_path):
    release, rules = clinical_release(tmp_path), write_site(tmp_path / "site")[1]
    (store := ReleaseStore(release.folder.parent)).promote(release.version)
    with (
        running_tagger(store.folder, *SMALL, "--rules", rules) as tagger,
        Client(tagger.address, insecure=True) as client,
    ):
        tagger.wait_for(lambda: tagger.events("serving model"))
        first = client.tag("Has lupus.", assertions=True)
        assert (first.entities, first.rules_hash) == ([], client.get_model().rules_hash)

        rules.write_text(RULES.replace('"asthma"', '"lupus"'))
        tagger.wait_for(lambda: len(tagger.events("rules loaded")) == 2)
        second = client.tag("Has lupus.", assertions=True)
        assert found(second) == [("DISEASE", "lupus")]
        assert second.rules_hash != first.rules_hash

        rules.write_text(RULES.replace("[A-Z]", "[A-Z"))
        (refusal,) = tagger.wait_for(lambda: tagger.events("rules not loaded"))
        assert "rules.toml line 17: types.BED.patterns" in json.dumps(refusal)
        assert client.tag("Has lupus.", assertions=True).rules_hash == second.rules_hash
        assert tagger.metric("rules_behind") == 1

        entries = (TypeEntry(key="DRUG", renamed=("MEDICINE",)), TypeEntry(key="NAME", retired=True))
        (store.folder / TYPE_NAMES).write_bytes(TypeNames(entries=entries).encode())
        tagger.wait_for(lambda: client.get_model().types == ("MEDICINE",))
        text = "Oriel Vask takes torvexin."
        assert (
            found(client.tag(text)) == found(client.tag(text, assertions=True)) == [("MEDICINE", "torvexin")]
        )
        assert found(client.tag(text, types=["DRUG"])) == [("DRUG", "torvexin")]
        hidden = client.tag(text, identifiers=True, redaction="placeholder")
        assert hidden.redacted_text == "[NAME] takes torvexin."

        with pytest.raises(TaggingError, match="--surrogate-key") as caught:
            client.tag(text, surrogates=True)
        assert caught.value.code == StatusCode.FAILED_PRECONDITION
