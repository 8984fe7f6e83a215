"""Notes that FINER writes for annotation tools, read back by its own readers."""

import json
import stat
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from finer_core.corpus.patients import PatientList
from finer_core.corpus.reading import read_corpus
from finer_core.corpus.writers.folder import write_notes
from finer_core.corpus.writers.label_studio import label_config, prediction
from finer_core.corpus.writers.outgoing import Outgoing, suggested
from finer_core.errors import FinerError
from finer_core.text.spans import Document, Entity, Span

TEXT = "Seen 😀 today.\r\nOriel\r\n Vask takes\u2028<b>aspirin</b>.\r\n"
TYPES = frozenset({"NAME", "DRUG"})
SPANS = (Span(15, 27, "NAME"), Span(37, 44, "DRUG"))
NOTE = Document("Año-04.1", TEXT, SPANS, TYPES, 'p,"7"')
FOUND = [Entity(s.start, s.end, s.type, score) for s, score in zip(SPANS, (0.5, 1.0), strict=True)]
FORMATS = ("label-studio", "brat", "jsonl")


def read_back(folder):
    documents = read_corpus(folder).documents
    if not (folder / "patients.csv").exists():
        return list(documents)
    patients = PatientList(folder / "patients.csv")
    return [patients.assign(document, place="here") for document in documents]


@pytest.mark.parametrize("format", FORMATS)
def test_annotations_come_back_with_their_ids_and_patients_from_private_files(tmp_path, format):
    notes = [NOTE, Document("b", "Takes warfarin.", (Span(6, 14, "DRUG"),), TYPES)]
    write_notes(out := tmp_path / "out", format, map(Outgoing, notes))
    assert sorted(read_back(out), key=lambda note: note.id) == notes
    assert {stat.S_IMODE(path.stat().st_mode) for path in out.iterdir()} == {0o600}
    assert stat.S_IMODE(out.stat().st_mode) == 0o700


def test_a_prediction_counts_code_points_and_both_characters_of_a_windows_line_end():
    made = json.loads(json.dumps(prediction(TEXT, FOUND, "7-ab", "ner", "note")))
    assert (made["model_version"], made["score"]) == ("7-ab", 0.75)
    assert {(r["from_name"], r["to_name"], r["type"]) for r in made["result"]} == {("ner", "note", "labels")}
    assert made["result"][1]["value"] == {"start": 37, "end": 44, "text": "aspirin", "labels": ["DRUG"]}
    assert prediction(TEXT, [], "7-ab") == {"model_version": "7-ab", "score": 0, "result": []}


def test_a_label_stays_text_in_the_configuration():
    config = ElementTree.fromstring(label_config(['A"/><B', "C&D"]))
    assert [label.get("value") for label in config.iter("Label")] == ['A"/><B', "C&D"]


def test_suggestions_are_marked_in_every_format_and_read_as_annotations_once_reviewed(tmp_path):
    note = suggested(replace(NOTE, spans=()), [Entity(0, 4, "OTHER", 1), *FOUND], TYPES, "7-ab")
    for format in FORMATS:
        write_notes(tmp_path / format, format, [note])

    (task,) = json.loads((path := tmp_path / "label-studio/tasks.json").read_text())
    assert task.keys() == {"data", "predictions"}
    path.write_text(json.dumps([task | {"id": 1, "annotations": task["predictions"]}]))

    record = json.loads((path := tmp_path / "jsonl/notes.jsonl").read_text())
    assert record.pop("suggested_by") == "7-ab"
    path.write_text(json.dumps(record))

    lines = (path := tmp_path / "brat/Año-04.1.ann").read_text().splitlines()
    assert lines == [
        "T0\tUNREVIEWED 0 4\tSeen",
        "#0\tFinerSuggested T0\t7-ab",
        "T1\tNAME 15 20;23 27\tOriel Vask",
        "T2\tDRUG 37 44\taspirin",
    ]
    path.write_text("\n".join(lines[2:]))

    assert [read_back(tmp_path / format) for format in FORMATS] == [[NOTE]] * 3


def test_no_id_takes_a_brat_file_out_of_its_folder_or_over_another(tmp_path):
    ids = ["../up", "/etc/x", ".hidden", "a", "A", "a", "a~2", "a.txt", "", "é" * 300, "b\n\x1b[0m", "1E+5"]
    notes = [replace(NOTE, id=id, text=f"{TEXT}{n}", patient=f"p{n}") for n, id in enumerate(ids)]
    write_notes(out := tmp_path / "out", "brat", map(Outgoing, notes))
    assert list(tmp_path.iterdir()) == [out]
    assert {(d.text, d.patient) for d in read_back(out)} == {(d.text, d.patient) for d in notes}


def test_a_folder_with_work_in_it_is_refused_and_a_failure_leaves_no_text(tmp_path):
    def failing():
        yield Outgoing(NOTE)
        raise FinerError("the model failed")

    with pytest.raises(FinerError, match="the model failed"):
        write_notes(tmp_path / "out", "brat", failing())
    assert not list(tmp_path.iterdir())
    (tmp_path / "work.ann").write_text("kept")
    with pytest.raises(FinerError, match="Choose a new --out"):
        write_notes(tmp_path, "jsonl", [Outgoing(NOTE)])
