import gzip
import io
import random

import pytest

from finer_core import limits
from finer_core.corpus.reading import read_corpus
from finer_core.corpus.report import Finding
from finer_core.corpus.spool import Spool
from finer_core.errors import FinerError
from tests.corpus.samples import ANN, CONLL, JSONL, MENTIONS, NOTE, mentions, tarred, zipped

EXPORT = {
    "x/z.jsonl": JSONL,
    "x/a.TXT": NOTE,
    "x/b.txt": CONLL,
    "x/a.ann": ANN,
    "x/never-annotated.txt": NOTE,
    "x/patients.csv": "a,S-1\nb,B-2\n",
    "x/logo.png": "\0" * 100,
    "x/._a.ann": "\0\5\26\7",
    "__MACOSX/x/b.jsonl": "junk",
}


@pytest.mark.parametrize(
    "files",
    [EXPORT, {"export": zipped(EXPORT)}, {"export": tarred(EXPORT)}, {"x.tgz": tarred(EXPORT), ".x": ""}],
    ids=["folder", "zip", "tar", "tar in a folder"],
)
def test_folders_and_archives_give_the_same_corpus(read, files):
    corpus = read(files)
    assert mentions(corpus) == MENTIONS * 3
    assert list(corpus.report.formats) == ["brat", "conll", "jsonl"]
    assert corpus.report.findings == {Finding.UNREAD_FILE: 3}


def test_a_named_format_picks_its_files_from_a_folder(read):
    assert read(EXPORT, format="CoNLL").report.formats == {"conll": 1}


def test_a_gzipped_file_is_read(read):
    assert mentions(read({"a.jsonl.gz": gzip.compress(JSONL.encode())})) == MENTIONS


@pytest.mark.parametrize("name", ["a.ann", "a.txt"])
def test_either_half_of_a_brat_pair_stands_for_both(read, tmp_path, name):
    whole = read({"a.ann": ANN, "a.txt": NOTE})
    assert read_corpus(tmp_path / name).documents == whole.documents


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.ann": ANN}, "side by side"),
        ({"a.txt": NOTE}, "not in a format"),
        ({"a.txt": NOTE, "b.txt": NOTE}, "no annotated document"),
        ({"a.jsonl": JSONL, "b.xml": "<TEXT/>"}, r"b\.xml: not XML in the i2b2"),
        ({"a.jsonl": JSONL, "b.jsonl": "oops"}, r"b\.jsonl line 1"),
        ({"a.zip": zipped({"b.zip": ""})}, "inside an archive"),
        ({"a.xlsx": zipped({"[Content_Types].xml": ""})}, "office document"),
        ({"a.zip": zipped(EXPORT)[:-30]}, "damaged"),
        ({"a.zip": zipped({"é.jsonl": JSONL}).replace("é".encode(), b"\xb0\xb0", 1)}, "damaged"),
        ({"a.zip": zipped({"a.jsonl": JSONL}).replace(b"\x14\0\0\0\x08", b"\x14\0\0\0\x0c")}, "damaged"),
        ({"a.tgz": tarred(EXPORT)[:-4]}, "damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_not_passed_over(read, files, cause):
    with pytest.raises(FinerError, match=cause):
        read(files)


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: gzip.compress(files["a"].encode())])
def test_an_archive_that_expands_too_far_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "WHOLE_FILE_BYTES", 1000)
    with pytest.raises(FinerError, match="unpacks to more than"):
        read({"bomb": pack({"a": " " * 2_000_000})})


def test_a_folder_that_links_to_itself_is_read_once(read, tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    assert mentions(read({"a.ann": ANN, "a.txt": NOTE})) == MENTIONS


def test_what_an_archive_puts_on_disk_is_not_in_the_clear():
    note = b"Oriel Vask " + random.Random(0).randbytes(200_000)
    disk = io.BytesIO()
    spool = Spool(disk)
    first, second = (spool.keep(io.BytesIO(data).read) for data in (note, b"Quorn"))
    assert len(disk.getvalue()) > 200_000 and note[1000:1016] not in disk.getvalue()
    with first() as one, second() as other:
        assert (one.read(5), other.read(), one.seek(0), one.read()) == (b"Oriel", b"Quorn", 0, note)


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("b.json", '{"%TYPES": {}}', "UIMA JSON"),
        ("b.xml", '<GateDocument version="3"/>', "GATE XML"),
        ("b.xml", '<annotations textSource="a.txt"/>', "Knowtator"),
        ("b.iob", "Vask|B-PER is|O well|O", "sentences of word.tag pairs"),
        ("b.tsv", "#id=1\n#text=Vask\n1-1\tVask\tB-PER\n", "WebAnno TSV 1 or 2"),
        ("b.con", 'c="gout" 1:0 1:0||t="problem"', "an i2b2 2010"),
        ("b.csv", "annotation_id,annotator,id,label,lead_time,text\n", "Label Studio's CSV"),
        ("b.spacy", "x\x9c", "a spaCy DocBin"),
    ],
)
def test_a_format_that_is_known_but_not_read_is_named(read, name, content, format):
    with pytest.raises(FinerError, match=f"{name}: {format}.*does not read"):
        read({"a.conll": CONLL, name: content})
    assert mentions(read({"a.conll": CONLL, name: content}, format="conll")) == MENTIONS
