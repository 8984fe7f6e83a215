"""Guessed encodings: which one is taken, where it is named, and `--encoding`."""

import io
import json
import os
import tarfile
import tracemalloc
from pathlib import Path

import pytest

from finer_core.corpus.catalogue import read_label_map
from finer_core.corpus.patients import PatientList
from finer_core.corpus.reading import load_corpus
from finer_core.decoding import codec_named, decode, find_encoding, read_text
from finer_core.errors import FinerError
from tests.corpus.samples import mentions, record
from tests.corpus.test_data_commands import finer_data

NAME = "Łukasz Wałęsa"
POLISH = record(f"Pacjent {NAME} ma dnę.", (8, 21, "NAME"))
PLAIN = "The patient was seen today, and is well.\n"
# One accent is no evidence against Windows-1252, which reads this name as "Erdõs".
AMBIGUOUS = record("Erdős is well.", (0, 5, "NAME"))
WESTERN = (
    "Zoë|José|Müller|café-au-lait|Ménière's|Sjögren|Guillain-Barré|Muñoz|François|Søren|Åsa|Strauß|João|"
    "naïve|38.5°C|50 µg|patient’s|“better”|5 ± 2|1.7 m²|½ tab|10–20|pain—worse|• item|Tylenol®|3×4 cm|£20|"
    "€20|Nº 4|a\xa0b|and…|Núñez, Müller|Björk Þórsdóttir|à jeun|Niccolò|Šimon|§ 4|È stabile|Crème, 38.5°C|"
    "Größe, „groß“|não, coração|päänsärkyä|Zoë\0 Quorn|Zoë\x1a|"
    "Dx: ‘viral’ URI|T 38.2°C, ‘flu’ – 5 µg ± 1|‘è’|“…”"
)
SETTINGS = ("{}", "label,type\n{},NAME\n", "T1\tNAME 12 21\t{}\n", PLAIN + "{} noted.\n", PLAIN * 9000 + "{}")


@pytest.mark.parametrize("setting", SETTINGS, ids=["alone", "map", "ann", "note", "late"])
def test_windows_1252_with_few_accents_stays_windows_1252(setting):
    texts = [setting.format(word) for word in WESTERN.split("|")]
    assert [text[-40:] for text in texts if decode(text.encode("cp1252"), place="x") != text] == []


@pytest.mark.parametrize("archive", ["maccrobat/maccrobat.tar.gz", "meddocan/dev.tar.gz"])
def test_public_notes_and_their_lines_read_right_in_windows_1252(archive):
    if not (path := Path(os.environ.get("FINER_CORPORA", "missing"), archive)).exists():
        pytest.skip("needs $FINER_CORPORA")
    with tarfile.open(path) as files:
        notes = [files.extractfile(m).read() for m in files if m.name.endswith((".txt", ".ann"))]
    saved = [note.decode("utf-8-sig", "ignore").encode("cp1252", "ignore") for note in notes]
    saved += [line for note in saved[:100] for line in note.splitlines()]
    assert sum(decode(data, place="x") != data.decode("cp1252") for data in saved) == 0


@pytest.mark.parametrize("padding", ["", PLAIN * 9000], ids=["short", "late"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", NAME),
        ("cp1250", f"Patient {NAME} has gout."),
        ("cp1250", "Pacient Jiří Dvořák má horečku a kašel."),
        ("cp1251", "Пациент Иванов жалуется на боль."),
        ("cp1253", "Ο ασθενής έχει πυρετό."),
        ("cp1254", "Hasta Ayşe Yılmaz, baş ağrısı ile başvurdu."),
        ("mac-roman", "Le patient a été opéré à Besançon."),
        ("mac-roman", "The patient’s pain is “better”."),
        ("mac-roman", "Der Patient klagt über Übelkeit und größere Schmerzen, hält aber die Diät."),
        ("cp932", "患者は発熱があります。"),
        *((name, NAME) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-32-be")),
        *((name, "Vask") for name in ("utf-16-le", "utf-16-be")),
        *(("utf-8", text) for text in ("OTTO Vask", "Oriel\x1a", "a\0b and c", "# coding: latin-1\nZoë")),
    ],
)
def test_a_note_is_read_in_its_own_encoding(encoding, text, padding):
    assert decode((padding + text).encode(encoding), place="x") == padding + text


def test_a_large_file_is_judged_by_all_of_it_in_little_memory():
    file = io.BytesIO(((PLAIN + "38 °C\n") * 200_000 + POLISH).encode("cp1250"))
    decode(NAME.encode("cp1250"), place="x")  # loads chardet's models
    tracemalloc.start()
    found = find_encoding(file, None, place="x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, peak < 2_000_000) == (("Windows-1250", True), True)


def test_check_names_a_guess_and_the_option_overrides_it(tmp_path):
    for name, text in (("a", POLISH), ("b", AMBIGUOUS)):
        (tmp_path / name).write_bytes(text.encode("cp1250"))
    (tmp_path / "c").write_bytes(record("Zoë", (0, 3, "NAME")).encode())

    shown = finer_data("check", tmp_path).stdout.decode()
    assert f"Windows-1250 for {tmp_path / 'a'}. " in shown and "--encoding" in shown and "ukasz" not in shown
    summary = json.loads(finer_data("check", tmp_path, "--json").stdout)
    assert summary["guessed_encodings"]["Windows-1252"] == {"count": 1, "first": str(tmp_path / "b")}
    assert summary["findings"]["windows_1252"]["count"] == 1

    result = finer_data("convert", tmp_path, "--encoding", "windows-1250")
    assert [json.loads(line)["text"][:5] for line in result.stdout.splitlines()] == ["Pacje", "Erdős", "Zoë"]
    assert result.stderr == b""


@pytest.mark.parametrize("name", ["klingon", "hex", "", "a\0"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(FinerError, match="--encoding: there is no text encoding"):
        codec_named(name)


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252", "utf-16", "iso2022_jp"])
def test_bytes_that_do_not_fit_the_given_encoding_are_refused(encoding):
    with pytest.raises(FinerError, match=rf"(?i)^notes line \d: not text in {encoding}.*--encoding") as error:
        decode(b"ok\nSecret \x81", place="notes", encoding=encoding)
    assert "Secret" not in str(error.value)


def test_annotations_are_read_in_the_encoding_of_their_note(read):
    files = {"a.txt": f"Ała i {NAME} są zdrowi.", "a.ann": "T1\tNAME 0 3\tAła\n"}
    corpus = read({name: text.encode("cp1250") for name, text in files.items()})
    assert mentions(corpus) == [("Ała", "NAME")]
    assert corpus.report.guesses.counts == {"Windows-1250": 1}


@pytest.mark.parametrize("load", [read_label_map, PatientList, load_corpus])
def test_a_guess_is_logged_without_the_text(tmp_path, caplog, load):
    text = POLISH if load is load_corpus else f"{NAME},NAME\n"
    (path := tmp_path / "a\x1b").write_bytes(text.encode("cp1250"))
    load(path, "cp1250")
    assert not caplog.messages
    load(path, None)
    [line] = caplog.messages
    assert "Windows-1250" in line and "ukasz" not in line and "\x1b" not in line


def test_a_guess_is_logged_once_however_often_the_file_is_read(tmp_path, caplog):
    (path := tmp_path / "node.toml").write_bytes("# Köln".encode("cp1252"))
    assert {read_text(path) for _ in range(3)} == {"# Köln"}
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("utf8", ["● Lasix", "done ✓", "ﬁbrosis", "Zoë", "ok 🙂", "Пациент"])
def test_utf8_with_a_stray_byte_is_refused_and_not_taken_for_a_code_page(utf8):
    with pytest.raises(FinerError, match=r"^notes line 2: not text in UTF-8"):
        decode(f"{utf8}\n38.2".encode() + b"\xb0C", place="notes")
