"""FHIR and OMOP from a backfill and over HTTP, against their own validators."""

import base64
import csv
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import jsonschema
import pyarrow.parquet
import pytest
from fhir.resources.R4B import get_fhir_model_class

from finer.backfill.archive import InputOptions
from finer.backfill.documents import read_documents
from finer_core.errors import FinerError
from tests.backfill.archives import backfill, failures, written
from tests.clinical.site import NOTE, call

pytestmark = pytest.mark.xdist_group("clinical")

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
NOTES = [
    {"id": "7", "patient": "p-1", "text": NOTE},
    {"id": "8", "patient": "no id/of FHIR's", "text": 'gout, "=1+1"\x00 torvexin\\.\nNo appendectomy.'},
    {"id": "9", "text": "Not on torvexin. Not allergic to Zelvamol. Possible headache."},
]


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "notes.jsonl").write_text("".join(json.dumps(note) + "\n" for note in NOTES))
    return path


@pytest.fixture
def resources(source, release, site_flags, tmp_path):
    backfill(source, release.folder, tmp_path / "fhir", "--output", "fhir", *site_flags)
    shards = sorted(tmp_path.glob("fhir/shards/*.ndjson"))
    return [json.loads(line) for shard in shards for line in shard.read_text().splitlines()]


@pytest.fixture
def table(source, release, site_flags, tmp_path):
    flags = ("--output", "omop", "--snippets", "--first-id", 100, "--shard-notes", 2)
    backfill(source, release.folder, tmp_path / "omop", *flags, *site_flags)
    return tmp_path / "omop/note_nlp.csv"


def test_each_mention_is_the_resource_that_its_assertion_makes_it(resources):
    made = {}
    for resource in resources:
        (derivation,) = resource["extension"]
        note, start, length = (list(part.values())[1] for part in derivation["extension"])
        if note == {"reference": "DocumentReference/7"}:
            status = resource.get("verificationStatus", {"coding": [{}]})["coding"][0].get("code")
            made[NOTE[start : start + length]] = (
                resource["resourceType"],
                resource.get("valueBoolean", status),
            )

    assert made == {
        "chest pain": ("Observation", False),
        "gout": ("Condition", "unconfirmed"),
        "torvexin": ("MedicationStatement", None),
        "pulmonary embolism": ("Condition", "provisional"),
        "PE": ("Condition", "provisional"),
        "Zelvamol": ("AllergyIntolerance", "unconfirmed"),
        "appendectomy": ("Procedure", None),
        "breast cancer": ("FamilyMemberHistory", None),
    }


def test_http_gives_a_backfills_resources_and_both_validators_pass_them(resources, tagger, corpora):
    status, bundle = call(tagger, "/v1/fhir", {"documents": NOTES})
    schema = json.loads((corpora / "fhir-r4/fhir.schema.json").read_text())

    assert (status, [entry["resource"] for entry in bundle["entry"]]) == (200, resources)
    assert len({resource["id"] for resource in resources}) == len(resources) == 14
    for resource in (*resources, bundle):
        name = resource["resourceType"]
        own = {"$ref": f"#/definitions/{name}", "definitions": schema["definitions"]}
        jsonschema.Draft6Validator(own).validate(resource)
        get_fhir_model_class(name).model_validate(resource)


def test_term_exists_only_for_what_the_patient_has_or_had(table):
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    exists = {row["lexical_variant"]: row["term_exists"] for row in rows if row["note_id"] == "7"}

    assert [int(row["note_nlp_id"]) for row in rows] == list(range(100, 100 + len(rows)))
    assert {name for name, value in exists.items() if value == "N"} == {
        *("chest pain", "pulmonary embolism", "PE", "breast cancer", "headache")
    }
    assert exists["appendectomy"] == "Y"
    assert {row["note_nlp_concept_id"] for row in rows if row["lexical_variant"] == "gout"} == {"440674"}


@pytest.mark.skipif(not POSTGRES, reason="PostgreSQL is not installed")
def test_the_table_loads_into_postgresql_under_the_official_ddl(table, corpora):
    ddl = (corpora / "omop-cdm-5.4/OMOPCDM_postgresql_5.4_ddl.sql").read_text()
    script = ddl.replace("@cdmDatabaseSchema", "public")
    script += f"\n\\copy note_nlp from '{table}' csv header\nselect count(*), min(\"offset\") from note_nlp;"
    user = "nobody" if os.getuid() == 0 else None  # the server will not run as root
    with tempfile.TemporaryDirectory() as folder:

        def server(program, *arguments):
            command = [POSTGRES / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        server("initdb", "--no-sync", "--username=omop", "--encoding=UTF8")
        server("pg_ctl", "start", "-o", f"-k {folder} -c listen_addresses= -c fsync=off")
        try:
            psql = [
                POSTGRES / "psql",
                "-Atq",
                "-v",
                "ON_ERROR_STOP=1",
                "-h",
                folder,
                "-U",
                "omop",
                "postgres",
            ]
            loaded = subprocess.run(psql, input=script, capture_output=True, text=True)
        finally:
            server("pg_ctl", "stop", "-m", "immediate")

    assert (loaded.stderr, loaded.stdout.strip()) == ("", f"{len(table.read_text().splitlines()) - 1}|0")


def test_a_note_whose_id_is_no_number_fails_alone_for_omop(release, tmp_path):
    (source := tmp_path / "notes.csv").write_text("id,text\nn1,torvexin\n2,torvexin\n")

    backfill(source, release.folder, tmp_path / "out", "--output", "omop", status=3)

    assert [failure["id"] for failure in failures(tmp_path / "out")] == ["n1"]
    _, row = (tmp_path / "out/note_nlp.csv").read_text().splitlines()
    assert row.startswith("1,2,0,,0,torvexin,0,0,FINER 1,")


def test_a_backfill_does_not_resume_under_other_rules(source, release, site_flags, tmp_path):
    backfill(source, release.folder, tmp_path / "out", "--assertions", *site_flags)

    with pytest.raises(FinerError, match="the hash of --rules"):
        backfill(source, release.folder, tmp_path / "out", "--assertions", *site_flags[2:])


def test_given_spans_take_the_models_place(release, tmp_path):
    record = {"id": "1", "text": "Oriel Vask: no lupus", "spans": [{"start": 15, "end": 20, "type": "X"}]}
    (source := tmp_path / "notes.jsonl").write_text(json.dumps(record))

    backfill(source, release.folder, tmp_path / "out", "--given-spans", "--assertions")

    ((entity,),) = (line["entities"] for line in written(tmp_path / "out"))
    assert (entity["text"], entity["assertion"]["certainty"]) == ("lupus", "absent")
    with pytest.raises(FinerError, match=r"has no type x\. It has: X"):
        backfill(source, release.folder, tmp_path / "typo", "--given-spans", "--redact", "--type", "x")


def test_document_references_are_read_as_notes(release, tmp_path):
    def reference(id, type):
        attachment = {"contentType": type, "data": base64.b64encode("é torvexin".encode("latin-1")).decode()}
        return json.dumps(
            {
                "resourceType": "DocumentReference",
                "id": id,
                "subject": {"reference": "Patient/p77"},
                "content": [{"attachment": attachment}],
            }
        )

    lines = [reference("a", "text/plain; charset=ISO-8859-1"), reference("b", "application/pdf")]
    (source := tmp_path / "DocumentReference.ndjson").write_text("\n".join(lines))

    backfill(source, release.folder, tmp_path / "out", status=3)

    assert [(n["id"], n["entities"][0]["start"]) for n in written(tmp_path / "out")] == [("a", 2)]
    assert [failure["id"] for failure in failures(tmp_path / "out")] == ["b"]

    patients = [note.patient for note, _ in read_documents(source, InputOptions(), patient_field="subject")]
    assert patients == ["p77"]


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_known_values_are_read_from_any_table_and_a_bad_one_fails_its_note(release, tmp_path, kind):
    good, source = {"type": "NAME", "text": "Tam Quorn"}, tmp_path / f"notes.{kind}"
    lists = [[good], [good, {"type": None, "text": "4471902"}]]
    rows = [{"id": str(n), "text": "seen: quorn, tam", "Known": known} for n, known in enumerate(lists)]
    if kind == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), source)
    elif kind == "csv":
        with source.open("w", newline="") as file:
            csv.writer(file).writerows(
                [rows[0], *((r["id"], r["text"], json.dumps(r["Known"])) for r in rows)]
            )
    else:
        source.write_text("\n".join(map(json.dumps, rows)))

    backfill(source, release.folder, tmp_path / "out", "--redact", status=3)

    assert [line["redacted_text"] for line in written(tmp_path / "out")] == ["seen: [NAME]"]
    assert [failure["id"] for failure in failures(tmp_path / "out")] == ["1"]
