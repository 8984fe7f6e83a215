import io
import json
from types import SimpleNamespace

import ijson
import pytest

from finer_core import limits
from finer_core.corpus.formats.json_stream import records
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError
from tests.corpus.samples import JSONL, mentions, record


def test_a_document_covers_what_it_declares_or_else_every_type_of_the_corpus(read):
    corpus = read({"a": JSONL + record("Well.", types=["DATE"]) + record("Fine.", types=[])})
    everything = {"NAME", "DRUG", "DATE"}
    assert [d.types for d in corpus.documents] == [everything, everything, {"DATE"}, set()]
    assert corpus.types == everything


def test_an_id_comes_from_the_text_not_from_its_position(read):
    first = read({"a": record("One.") + record("Two.")}).documents
    second = read({"b": record("Two.")}).documents
    assert first[0].id != first[1].id == second[0].id


def test_numbers_as_data_frames_write_them_are_understood(read):
    [document] = read({"a": record("Vask", (0.0, "4", "NAME"), id=7, Patient=12.0)}).documents
    assert (document.id, document.patient, document.spans[0].end) == ("7", "12", 4)


def test_what_may_be_a_slip_is_reported(read):
    lines = record("Vask", (0, 4, "NAME"), patient_id="p") + record(" ") + record("Quorn", (0, 5, "Name"))
    corpus = read({"a": lines})
    assert corpus.report.findings == {Finding.UNKNOWN_FIELD: 1, Finding.BLANK_NOTE: 1, Finding.LOOKALIKE: 1}
    assert mentions(corpus) == [("Vask", "NAME"), ("Quorn", "Name")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "Secret', "not valid JSON"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
        ('"Secret\n' + JSONL.replace('"', ""), "not valid JSON"),
        ("\0\0\0\n" + JSONL, "not valid JSON"),
        ("Пациент\n" + JSONL, "not valid JSON"),
        ('["Secret"]', "not a JSON object"),
        ('{"text": "Secret", "label": [[0, 6, "NAME"]]}', '"spans" is missing'),
        ('{"text": "Secret", "spans": [{"start": 0, "end": 6, "label": "NAME"}]}', '"type" is missing'),
        ('{"text": "Secret", "spans": [{"start": 0, "end": 6, "type": "span", "label": "X"}]}', "differs"),
        (record("Secret", (0, 6, "NAME"), answer="reject"), "only accepted"),
        (record("Secret", (0, 5.5, "NAME")), "whole number"),
        (record("Secret", (False, 6, "NAME")), "whole number"),
        (record("Secret", (0, 60, "NAME")), "outside the note"),
        (record("Secret", (-1, 6, "NAME")), "outside the note"),
        (record("Secret", (6, 0, "NAME")), "ends before"),
        (record("Secret", (0, 6, "NAME", "Secrets")), "does not match"),
        (record("Secret", (0, 6, "\x1b[2J")), "printable"),
        (record("Secret", (0, 6, "NAME"), types=["DATE"]), "not among the types"),
        (record("Secret", types="NAME"), "not a list"),
        (record("Secret", patient=["Secret"]), "neither a string"),
        (json.dumps({"text": "Secret \ud83d", "spans": []}), "half of a character"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_record_is_named_by_line_and_cause_without_its_text(read, line, cause):
    with pytest.raises(FinerError, match=f"line 3[:,] .*{cause}") as error:
        read({"a": JSONL + line})
    assert "Secret" not in str(error.value)


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_or_indented_records_give_the_same_documents(read, indent):
    parsed = [json.loads(line) for line in JSONL.splitlines()]
    documents = read({"a": JSONL}).documents
    assert read({"a": json.dumps(parsed, indent=indent)}).documents == documents
    assert read({"a": "".join(json.dumps(each, indent=indent) for each in parsed)}).documents == documents


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_lines_are_counted_wherever_the_file_is_cut_into_chunks(line_end):
    text = f'[{{"a": 1.5e3}},{line_end * 2} {{"a":{line_end}"é"}} ,{line_end}{{}}]'
    for size in range(1, 12):
        chunks = [text[at : at + size] for at in range(0, len(text), size)]
        source = SimpleNamespace(place="f", head=lambda: "[", chunks=lambda chunks=chunks: iter(chunks))
        assert list(records(source)) == [
            ("f line 1, record 1", {"a": 1500}),
            ("f line 3, record 2", {"a": "é"}),
            ("f line 5, record 3", {}),
        ]


def test_a_record_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 100_000)
    with pytest.raises(FinerError, match=r"line 3: .*more than 100,000 characters"):
        read({"a": JSONL + record("a" * 300_000)})


@pytest.mark.parametrize(
    "value",
    [
        *(
            "-Infinity",
            "1e400",
            "1.5e3",
            "0.1234567890123456789012",
            "9" * 30,
            '1, "a": 2',
            '"\\u0000 \\\\ud83d"',
        ),
        *('"x\\ud83d y"', '"x\\ude00"', '"\\ud83d\\ude00"', '"a\tb"', '"\ufeffé, } NaN"', '"{\\"} {\\\\"'),
    ],
)
def test_values_are_those_of_the_standard_decoder(value):
    one = f'{{"a": {value}}}'
    source = Source("f", lambda: io.BytesIO(f"{one}\ufeff{one}\n[{one},\n]\x1a".encode()))
    assert [found for _, found in records(source)] == [json.loads(one, strict=False)] * 3


def test_a_number_too_long_to_read_is_refused(read):
    with pytest.raises(FinerError, match=r"line 3: .*too long to read"):
        read({"a": JSONL + '{"a": ' + "1" * 5000 + "}"})


@pytest.mark.parametrize("shape", ["{}", "[{}]"])
def test_a_data_frames_unnamed_index_column_does_not_hide_the_format(read, shape):
    row = '{"": 0, "text": "Zoë", "spans": [{"start": 0, "end": 3, "type": "NAME"}]}'
    assert mentions(read({"a": shape.replace("{}", row)})) == [("Zoë", "NAME")]


def test_json_inside_a_string_is_shown_to_the_parser_once(monkeypatch):
    """ijson reads an open string anew with each piece, so many pieces would take quadratic time."""
    pieces, from_iter = [], ijson.from_iter
    monkeypatch.setattr(ijson, "from_iter", lambda given: from_iter(pieces.append(p) or p for p in given))
    row = {"raw": json.dumps([{"code": "a\\"}] * 1000) + "{\\rtf {\\b x}}" * 1000, "text": "x"}

    [(_, found)] = records(Source("f", lambda: io.BytesIO(json.dumps(row).encode())))

    assert found == row and len(pieces) < 10
