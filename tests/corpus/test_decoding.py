import io

import pytest

from finer_core import decoding, limits
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError
from tests.corpus.samples import ANN, CONLL, JSONL, MENTIONS, NOTE, SAVES, mentions


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
@pytest.mark.parametrize("files", [{"a": JSONL}, {"a": CONLL}, {"a.ann": ANN, "a.txt": NOTE}])
def test_a_file_gives_the_same_mentions_however_it_was_saved(read, files, save):
    assert mentions(read({name: save(text) for name, text in files.items()})) == MENTIONS


def test_decoding_drops_the_bom_and_keeps_line_ends():
    assert decoding.decode("é\r\n".encode("utf-16"), place="x") == "é\r\n"


def test_french_quotes_and_dotted_leaders_are_windows_1252():
    text = "« opéré\xa0» ………………… 5 µg"
    assert decoding.decode(text.encode("cp1252"), place="x") == text


@pytest.mark.parametrize(
    "data",
    [
        "ok\nZoë".encode() + " Quérn".encode("cp1252"),
        "ok\nПациент ".encode() + b"\xff",
        b"\xef\xbb\xbfok\nVask \xe9",
        "ok\nVask".encode("utf-16")[:-1],
    ],
)
def test_damaged_unicode_is_refused_with_its_line(data):
    with pytest.raises(FinerError, match=r"^notes line 2: not text"):
        decoding.decode(data, place="notes")


@pytest.mark.parametrize("data", [b"%PDF-1.7 plain", bytes(4000)])
def test_a_binary_file_is_refused(data):
    with pytest.raises(FinerError, match="binary"):
        decoding.decode(data, place="notes")


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("before_edge", [0, 1, 2, 3])
def test_lines_do_not_depend_on_where_chunks_end(end, before_edge):
    lines = ["Zoë", "", "a\u2028b\x85c", "🙂"]
    first = "x" * (io.DEFAULT_BUFFER_SIZE - before_edge)
    source = Source("x", lambda: io.BytesIO(end.join([first, *lines]).encode()))
    assert list(source.lines()) == list(enumerate([first, *lines], 1))


def test_files_joined_with_their_boms_are_read(read):
    assert mentions(read({"a": JSONL.encode("utf-8-sig") * 2})) == MENTIONS * 2


@pytest.mark.parametrize(
    ("limit", "files", "message"),
    [
        ("LINE_CHARACTERS", {"a": CONLL.rstrip()}, "a line is longer"),
        ("NOTE_CHARACTERS", {"a": JSONL}, "a document of more than"),
        ("NOTE_CHARACTERS", {"a": CONLL}, "-DOCSTART-"),
        ("WHOLE_FILE_BYTES", {"a.ann": ANN, "a.txt": NOTE}, "larger than"),
        ("FILE_BYTES", {"a": JSONL}, "larger than"),
        ("LABELS", {"a": JSONL}, "different labels"),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, limit, files, message):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(FinerError, match=message):
        read(files)
