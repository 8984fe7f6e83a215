import csv
import gzip
import io
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finer.backfill.archive import Archive, InputOptions
from finer_core.errors import FinerError
from tests.backfill.archives import MARKER, make_notes, write_jsonl

NOTES = make_notes(9)
RECORDS = [{"id": name, "text": text} for name, text in NOTES.items()]


def read(path, **options):
    archive = Archive.open(path, InputOptions(**options))
    archive.survey()
    return [(note.id, note.error_code or note.text) for note in archive.notes()]


def refusal(path, **options):
    with pytest.raises(FinerError) as caught:
        read(path, **options)
    assert MARKER not in str(caught.value)
    return str(caught.value)


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def saved(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
ROWS = [("id", "text"), *NOTES.items()]
FORMS = {
    "plain.jsonl": LINES,
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "packed.JSONL.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(RECORDS),
    "array-by-line.json": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
    "pretty.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "other-names.jsonl": LINES.replace('"id"', '"Note_ID"').replace('"text"', '"NOTE TEXT"'),
    "plain.csv": table(ROWS),
    "excel.csv": ("sep=;\r\n" + table(ROWS, delimiter=";")).encode("utf-8-sig"),
    "unicode.tsv": table(ROWS, delimiter="\t").encode("utf-16"),
    "titled.csv": table([("Notes, 2024",), (), *((*row[::-1], "") for row in ROWS), ("", "")], delimiter="|"),
    "joined.csv": "".join(f"\ufeff{table(rows)}" for rows in (ROWS[:4], ROWS[:1] + ROWS[4:])),
    "packed.csv.gz": gzip.compress(table(ROWS).encode()),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_gives_the_same_notes_however_it_was_saved(tmp_path, name):
    assert read(saved(tmp_path, name, FORMS[name])) == list(NOTES.items())


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
def test_parquet_is_read_across_row_groups_whatever_its_kind_of_text(tmp_path, kind):
    columns = {"row_id": pa.array(range(10)), "TEXT": pa.array([*NOTES.values(), None], kind)}
    pq.write_table(pa.table(columns), tmp_path / "notes.parquet", row_group_size=4)

    expected = [(str(n), text) for n, text in enumerate([*NOTES.values(), "no_text"])]
    assert read(tmp_path / "notes.parquet") == expected


def test_a_stray_byte_in_parquet_fails_its_own_note_and_a_cut_file_is_refused(tmp_path):
    texts = pa.array([b"Oriel", MARKER.encode() + b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"id": [1.0, 2.0], "text": texts}), path := tmp_path / "notes.parquet")
    assert read(path) == [("1", "Oriel"), ("2", "unreadable")]

    path.write_bytes(path.read_bytes()[:-20])
    assert "damaged or cut short" in refusal(path)


def test_each_text_file_of_a_folder_is_a_note_and_a_bad_one_fails_alone(tmp_path):
    saved(tmp_path, "b.txt", "Zoë Quorn\r\n".encode("cp1252"))
    saved(tmp_path, "a.TXT", "Zoë".encode("utf-16"))
    saved(tmp_path, "ward/c.txt.gz", gzip.compress("\ufeffOriel".encode()))
    saved(tmp_path, "scan.txt", b"%PDF-1.7")
    saved(tmp_path, os.fsdecode(b"\xe9.txt"), "Vask")
    (tmp_path / "link.txt").symlink_to(tmp_path / "gone")
    for other in ("a.ann", "._a.txt", ".git/x.txt"):
        saved(tmp_path, other, MARKER)

    assert read(tmp_path) == [
        ("a.TXT", "Zoë"),
        ("b.txt", "Zoë Quorn\r\n"),
        ("link.txt", "unreadable"),
        ("scan.txt", "unreadable"),
        ("\\xe9.txt", "Vask"),
        ("ward/c.txt.gz", "Oriel"),
    ]
    assert Archive.open(tmp_path, InputOptions()).passed_over == 1


def test_a_folder_of_two_kinds_needs_to_be_told_which(tmp_path):
    saved(tmp_path, "a.txt", "Oriel")
    saved(tmp_path, "0412", "Vask")
    write_jsonl(tmp_path / "part-1.jsonl", {"x": "Zoe"})
    write_jsonl(tmp_path / "part-2.jsonl", {"y": "Quorn"})

    assert "2 jsonl and 1 text files" in refusal(tmp_path)
    assert read(tmp_path, input_format="jsonl") == [("x", "Zoe"), ("y", "Quorn")]
    assert read(tmp_path, input_format="text", match="0*") == [("0412", "Vask")]
    assert "--match" in refusal(tmp_path, input_format="csv")


def test_fields_with_other_names_are_named_and_a_wrong_name_is_refused(tmp_path):
    paths = [
        saved(tmp_path, "a.csv", f"Nº,Informe clínico\n007,{MARKER}\n"),
        saved(tmp_path, "a.jsonl", json.dumps({"Nº": "007", "Informe clínico": MARKER})),
        tmp_path / "a.parquet",
    ]
    pq.write_table(pa.table({"Nº": ["007"], "Informe clínico": [MARKER]}), paths[2])

    for path in paths:
        assert read(path, text_field="informe clínico", id_field="Nº") == [("007", MARKER)]
        assert read(path, text_field="Informe clínico") == [(None, MARKER)]
        assert "--text-field" in refusal(path)
        assert "--id-field" in refusal(path, text_field="Informe clínico", id_field="mrn")


def test_a_csv_row_of_the_wrong_width_fails_instead_of_being_cut_off(tmp_path):
    path = saved(
        tmp_path, "a.csv", f'text,id\n"two\nlines",1\nSeen, by {MARKER},2\n{MARKER}\nits end,4\nfine,5\n'
    )

    notes = list(Archive.open(path, InputOptions()).notes())

    assert [(note.source, note.id, note.error_code) for note in notes] == [
        ("a.csv line 2", "1", None),
        ("a.csv line 4", None, "unreadable"),
        ("a.csv line 5", None, "unreadable"),
        ("a.csv line 6", None, "unreadable"),
        ("a.csv line 7", "5", None),
    ]


def test_a_csv_cell_may_be_longer_than_the_csv_modules_own_limit(tmp_path):
    assert read(saved(tmp_path, "a.csv", table([("text",), ("a," * 100_000,)]))) == [(None, "a," * 100_000)]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("open.csv", f'id,text\n1,fine\n2,"{MARKER}\n3,swallowed\n', "line 3: not valid CSV"),
        ("headless.csv", f"1,{MARKER}\n", "--text-field"),
        ("typed.csv", f"n,kind,narrative\n1,Text,{MARKER}\n2,Scan,none\n", "--text-field"),
        ("blank.csv", "id,text\n1,\n", "all its notes are empty"),
        ("heading-only.csv", "id,text\n", "holds no notes"),
        ("empty.jsonl", "", "holds no notes"),
        ("nulls.jsonl", '{"text": null}', "none of its notes can be tagged"),
        ("cut.json", f'[{{"text": "a"}}, {{"text": "{MARKER}', "not valid JSON"),
        ("cut.jsonl.gz", gzip.compress(LINES.encode())[:-30], "cut short"),
        ("mixed.jsonl", LINES.encode() + b'{"text": "\xe9"}', "line 10: not text in UTF-8"),
        ("notes.zip", b"PK\x03\x04", "Unpack it"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause_before_any_tagging(tmp_path, name, content, words):
    assert words in refusal(saved(tmp_path, name, content))


def test_a_batch_ends_at_its_count_of_notes_or_of_characters(tmp_path):
    notes = {str(n): "a" * length for n, length in enumerate([1, 1, 1, 1_000_000, 1_000_000, 1])}
    archive = Archive.open(write_jsonl(tmp_path / "a.jsonl", notes), InputOptions(shard_notes=3))

    assert [len(batch.notes) for batch in archive.batches()] == [3, 2, 1]


def test_a_large_row_group_of_parquet_is_never_held_whole(tmp_path):
    texts = [os.urandom(5000).hex() for _ in range(4000)]
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "a.parquet", write_batch_size=50)
    before = pa.total_allocated_bytes()

    peak = max(pa.total_allocated_bytes() for _ in Archive.open(path, InputOptions()).notes())

    assert 0 < peak - before < 10_000_000  # of 40 MB


def test_a_guessed_encoding_is_counted_and_can_be_overridden(tmp_path):
    saved(tmp_path, "a.txt", "Łukasz Wałęsa".encode("cp1250"))
    saved(tmp_path, "b.txt", "Erdős".encode("cp1250"))
    saved(tmp_path, "c.txt", "Zoë")

    guesses = Archive.open(tmp_path, InputOptions()).survey().guesses
    assert guesses.counts == {"Windows-1250": 1, "Windows-1252": 1}
    assert [line for line in guesses.lines() if ".txt" in line] == []  # a file's name is its note's id
    assert [text for _, text in read(tmp_path, encoding="cp1250")] == ["Łukasz Wałęsa", "Erdős", "Zoë"]
    assert b"encoding" not in InputOptions().encode()
