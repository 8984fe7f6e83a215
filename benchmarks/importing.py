"""Time `finer node add` on synthetic notes: `python -m benchmarks.importing`. See docs/annotations.md.

Each size goes into a new node, in a process of its own. Exports are kept in --folder for the next run.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_BATCH = 1_000
_FINER = (sys.executable, "-m", "finer")


def _write_export(path: Path, count: int, format: str) -> None:
    from finer.demo.notes import generate
    from finer_core.corpus.formats.jsonl import write_jsonl
    from finer_core.files import atomic_path
    from finer_core.text.spans import Document

    def notes() -> Iterator[Document]:
        for done in range(0, count, _BATCH):
            yield from generate(min(_BATCH, count - done), seed=done, split="train")

    if format == "jsonl":
        write_jsonl(path, notes())
        return
    with atomic_path(path) as partial, partial.open("w") as file:
        for number, note in enumerate(notes()):
            values = [
                {"start": s.start, "end": s.end, "text": note.text[s.start : s.end], "labels": [s.type]}
                for s in note.spans
            ]
            result = [{"type": "labels", "to_name": "text", "value": value} for value in values]
            data = {"id": note.id, "text": note.text, "patient": note.patient}
            file.write("," if number else "[")
            file.write(json.dumps({"data": data, "annotations": [{"completed_by": 1, "result": result}]}))
        file.write("]")


def _new_node(folder: Path) -> None:
    from finer.demo.notes import TASKS
    from finer.node.storage.directory import NodeDirectory
    from finer_core.trust.charter import BaseModelRef, PrivacyFloor
    from finer_core.trust.steward import Steward

    init = ("node", "init", "--dir", str(folder / "node"), "--name", "north", "--aggregator", "localhost:1")
    subprocess.run([*_FINER, *init], check=True, capture_output=True)
    home = NodeDirectory(folder / "node")
    steward = Steward.create(
        folder / "steward",
        name="benchmark",
        types=[name for task in TASKS for name in task],
        encoder=BaseModelRef(name="unused", digest="0" * 64),
        privacy=PrivacyFloor(),
        days=1,
    )
    steward.admit([home.identity.request])
    home.join(steward.welcome("north"), fingerprint=None)


def _apart(job: Callable[..., None], *arguments: object) -> None:
    """Linux starts a child's peak memory at its parent's, so this process has to stay small."""
    process = multiprocessing.get_context("spawn").Process(target=job, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


def _measure(export: Path, count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=export.parent) as folder:
        _apart(_new_node, Path(folder))
        started = time.perf_counter()
        command = [*_FINER, "node", "add", str(export), "--dir", f"{folder}/node"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
            said = child.stdout.read() if child.stdout else ""
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if status or f"Added {count:,} new notes" not in said:
            sys.exit(said)
    return {
        "notes": count,
        "file_mib": round(export.stat().st_size / 2**20, 1),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "notes_per_second": round(count / seconds),
        "peak_mib": usage.ru_maxrss >> 10,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--format", choices=("jsonl", "label-studio"), default="jsonl")
    parser.add_argument("--folder", type=Path, default=Path("runs/importing"))
    parser.add_argument("--prepare", action="store_true", help="only write the exports")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for count in options.notes:
        export = options.folder.resolve() / f"{options.format}-{count}.json"
        if not export.exists():
            _apart(_write_export, export, count, options.format)
        if not options.prepare:
            print(json.dumps(_measure(export, count)), flush=True)


if __name__ == "__main__":
    main()
