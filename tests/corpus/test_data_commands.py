import json
import os
import subprocess
import sys

from finer_core.corpus.reading import read_corpus
from tests.corpus.samples import ANN, CONLL, JSONL, NOTE, record


def finer_data(*arguments, stdin=b""):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "finer", "data", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, env=environment)


def test_check_shows_counts_rare_types_and_repairs_but_no_text(tmp_path):
    (tmp_path / "a\x1b[2J").write_bytes((JSONL * 25 + record(" Vask", (0, 5, "Médecin"))).encode())
    shown = finer_data("check", tmp_path).stdout.decode()
    rows = [" ".join(line.split()) for line in shown.splitlines()]
    assert {"NAME 50", "Médecin 1 too rare to learn well (under 50)", "all 76"} <= set(rows)
    assert rows[-1].startswith("Repaired: 1 spans with white space") and rows[-1].endswith("line 51")
    assert "Vask" not in shown and "\x1b" not in shown
    summary = json.loads(finer_data("check", tmp_path, "--json").stdout)
    assert (summary["documents"], summary["rare"]) == (51, ["DRUG", "Médecin"])
    assert summary["findings"]["trimmed"]["count"] == 1


def test_convert_writes_utf8_that_reads_back_the_same(read, tmp_path):
    corpus = read({"a.ann": ANN, "a.txt": NOTE.encode("cp1252"), "b.conll": CONLL})
    result = finer_data("convert", tmp_path)
    (tmp_path / "out").write_bytes(result.stdout)
    assert read_corpus(tmp_path / "out").documents == corpus.documents
    assert b"Windows-1252" in result.stderr


def test_convert_reads_a_pipe():
    lines = finer_data("convert", "/dev/stdin", stdin=CONLL.encode()).stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines] == ["Zoë Quorn took zelvamol", "Oriel Vask is well"]


def test_convert_writes_nothing_from_a_faulty_file(tmp_path):
    (tmp_path / "a").write_bytes(f"{JSONL}{{".encode())
    result = finer_data("convert", tmp_path / "a")
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"line 3: not valid JSON" in result.stderr


def test_options_settle_what_an_export_leaves_open(tmp_path):
    for name, label in (("ann", [[0, 4, "NAME"]]), ("bo", [[0, 4, "DRUG"]])):
        lines = ({"text": "Vask", "label": label}, {"text": "Well", "label": []})
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = finer_data("convert", tmp_path, "--annotator", "bo", "--keep-empty", "--format", "doccano")
    spans = [json.loads(line)["spans"] for line in result.stdout.splitlines()]
    assert spans == [[{"start": 0, "end": 4, "type": "DRUG"}], []]
