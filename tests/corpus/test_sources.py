import gzip
import io
import random
import tarfile
import zipfile

import pytest

from finer_core.corpus import limits
from finer_core.corpus.reading import read_corpus
from finer_core.corpus.report import Finding
from finer_core.errors import FinerError
from tests.corpus.samples import ANN, CONLL, JSONL, MENTIONS, NOTE, mentions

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


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)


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
        ({"a.jsonl": JSONL, "b.xml": "<TEXT/>"}, r"b\.xml: .*not in a format"),
        ({"a.jsonl": JSONL, "b.jsonl": "oops"}, r"b\.jsonl line 1"),
        ({"a.zip": zipped({"b.zip": ""})}, "inside an archive"),
        ({"a.xlsx": zipped({"[Content_Types].xml": ""})}, "office document"),
        ({"a.zip": zipped(EXPORT)[:-30]}, "damaged"),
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


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a", JSONL.encode()),
        ("a", CONLL.encode()),
        ("a.ann", ANN.encode()),
        ("a", zipped(EXPORT)),
        ("a", tarred(EXPORT)),
    ],
    ids=["jsonl", "conll", "brat", "zip", "tar"],
)
def test_damaged_files_give_sound_spans_or_a_clear_error(read, tmp_path, name, data):
    (tmp_path / "a.txt").write_text(NOTE, encoding="utf-8")
    rng, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.choice((0, 1, 1, 1, 9))] = [rng.choice((*data, *range(256)))]
        try:
            assert all(text and text == text.strip() for text, _ in mentions(read({name: bytes(damaged)})))
        except FinerError:
            refused += 1
    assert refused
