"""Fuzz the readers: `python -m tests.corpus.fuzz [--seconds N] [TARGET...]`, with atheris installed.

Any bytes must give sound documents or a FinerError. An input that does not is saved under runs/fuzz/.
"""

import argparse
import gc
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import FunctionType

from finer.backfill.archive import Archive, InputOptions
from finer_core.clinical.rules import load_rules
from finer_core.clinical.vocabulary_table import read_rows
from finer_core.corpus.catalogue import read_label_map
from finer_core.corpus.formats.jsonl import encode_line
from finer_core.corpus.patients import PatientList
from finer_core.corpus.raw_documents import ReadOptions
from finer_core.corpus.reading import read_corpus
from finer_core.errors import FinerError
from tests.clinical.site import CODES, RULES
from tests.corpus.samples import ANN, CONLL, CONLLU, JSONL, NOTE, tarred, zipped
from tests.corpus.writers import SPANS, WRITERS

_PAIR = {"a.ann": ANN, "a.txt": NOTE}
SEEDS = {
    "jsonl": [JSONL.encode()],
    "conll": [
        CONLL.encode(),
        CONLLU.encode(),
        b"Sentence #,Word,POS,Tag\n1,Zo,NN,B-A\n,is,VB,O\n2,Al,NN,B-A\n",
    ],
    "brat": [ANN.encode()],
    "archives": [zipped(_PAIR), tarred(_PAIR)],
    "tables": [b"document;patient\n1;p\n", b"label,type\nA,B\n", b'{"A": "B", "C": null}'],
    "vocabulary": [CODES.encode(), b"1\tGout\tpodagra\n"],
    "rules": [RULES.partition("[[")[0].encode()],
    "notes-csv": [b'id,text\n1,"a\nb"\n2,c\n'],
    "notes-jsonl": [
        b'{"id": 1, "text": "a b", "patient": "p", "known": [{"type": "A", "text": "b"}]}\n',
        b'{"resourceType": "DocumentReference", "id": "1", "subject": {"reference": "Patient/p"}, '
        b'"content": [{"attachment": {"contentType": "text/plain; charset=utf-8", "data": "YWJj"}}]}\n',
    ],
}
_OTHER_READERS = {
    "vocabulary": lambda path: list(read_rows(path)),
    "rules": load_rules,
    "notes-csv": lambda path: list(Archive.open(path, InputOptions(input_format="csv")).notes()),
    "notes-jsonl": lambda path: list(
        Archive.open(path, InputOptions(input_format="jsonl", clinical=True)).notes()
    ),
}
for _name, _write in WRITERS.items():
    SEEDS.setdefault(_name.split()[0], []).append(_write(NOTE, SPANS).encode())


def exercise(target, data, folder):
    """Whether `data` was accepted. Half of the inputs go by detection, the rest straight to a parser."""
    path = folder / ("a.ann" if target == "brat" else "input")
    path.write_bytes(data)
    if target == "brat":
        (folder / "a.txt").write_bytes(NOTE.encode())
    try:
        if target in _OTHER_READERS:
            _OTHER_READERS[target](path)
            return True
        if target == "tables":
            with suppress(FinerError):
                read_label_map(path)
            PatientList(path)
            return True
        forced = target if target != "archives" and len(data) % 2 else None
        corpus = read_corpus(path, options=ReadOptions(format=forced))
    except FinerError:
        return False
    for document in corpus.documents:
        marked = [document.text[span.start : span.end] for span in document.spans]
        assert all(text and text == text.strip() for text in marked)
        assert all(0 <= span.start < span.end <= len(document.text) for span in document.spans)
        assert all(one.end <= other.start for one, other in pairwise(document.spans))
        assert encode_line(document).count(b"\n") == 1
    return True


def _fuzz(target, seconds, folder):
    import atheris

    _instrument(atheris)
    (folder / "seeds").mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (folder / "seeds" / str(number)).write_bytes(seed)
    Path("runs/fuzz").mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=4096", "-seed=1", "-verbosity=0"]
    flags += ["-print_final_stats=1", f"-artifact_prefix=runs/fuzz/{target}-"]
    atheris.Setup([sys.argv[0], *flags, str(folder / "seeds")], lambda data: exercise(target, data, folder))
    atheris.Fuzz()


def _instrument(atheris):
    """Only the readers' own functions: all that is loaded would take longer than the run."""
    for each in gc.get_objects():
        if type(each) is FunctionType and re.search(
            "/(finer_core/corpus/|finer/backfill/|clinical/(rules_file|vocabulary_table))",
            each.__code__.co_filename,
        ):
            atheris.instrument_func(each)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(SEEDS))
    parser.add_argument("--seconds", type=int, default=15, help="for each target")
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.within:
        _fuzz(options.targets[0], options.seconds, options.within)
    failed = False
    # libFuzzer ends the process when it is done, so each target has its own.
    for target in options.targets or SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", __spec__.name, target, "--within", folder]
            run = subprocess.run([*command, f"--seconds={options.seconds}"], capture_output=True)
        log = (run.stdout + run.stderr).decode(errors="replace")
        inputs = re.search(r"number_of_executed_units: (\d+)", log)
        print(f"{target}: {log[-3000:] if run.returncode else f'{inputs[1]} inputs, no fault'}", flush=True)
        failed |= bool(run.returncode)
    sys.exit(failed)


if __name__ == "__main__":
    main()
