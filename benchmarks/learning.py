"""Measure learning: `python -m benchmarks.learning runs|detector|speed|tables CORPORA`.

See docs/benchmarks-learning.md. Each figure goes into --out as it is made, and `runs` skips those there.
"""

import argparse
import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from benchmarks.learnbench import detector, speed, suite, tables
from finer.simulate.dealing import sentences
from finer.simulate.federation import Federation
from finer.simulate.runs import Watcher, Workspace, load_task
from finer_core.corpus.reading import read_corpus
from finer_core.files import write_atomic
from finer_core.weights.checkpoint import open_checkpoint

DETECTED = "pg2 fsl"  # the run whose models the detector is measured under


class _KeepModels(Watcher):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def checkpoint(self, folder: Path) -> None:
        shutil.copytree(folder, self._folder / folder.name, dirs_exist_ok=True)


def _suite(options: argparse.Namespace) -> list[suite.Run]:
    return suite.runs(dict(setting.split("=", 1) for setting in options.set))


def _workspace(options: argparse.Namespace, corpus: str) -> Workspace:
    train, devel, test = (options.corpora / name for name in suite.CORPORA[corpus])
    scored = read_corpus(devel if options.devel else test).documents
    return Workspace(options.work, open_checkpoint(options.encoder), read_corpus(train).documents, scored)


def _simulate(options: argparse.Namespace, run: suite.Run) -> dict[str, Any]:
    if options.workers > 1:
        torch.set_num_threads(1)
    watcher = _KeepModels(options.work / "models") if run.name == DETECTED else None
    result = _workspace(options, run.corpus).run(run.experiment, watcher)
    return {
        "experiment": run.experiment.model_dump(mode="json", exclude_defaults=True),
        "hardware": _hardware(),
        "micro": [step.micro_f1 for step in result.steps],
        "macro": [step.macro_f1 for step in result.steps],
        "first_task_micro": [step.first_task_micro_f1 for step in result.steps],
        "last_per_type": result.steps[-1].per_type,
    }


def _runs(options: argparse.Namespace, figures: dict[str, Any]) -> None:
    wanted = [run for run in _suite(options) if any(fnmatch(run.name, pattern) for pattern in options.only)]
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        names = {pool.submit(_simulate, options, run): run.name for run in wanted if run.name not in figures}
        for done in as_completed(names):
            if error := done.exception():
                print(f"{names[done]}: failed: {error!r}", flush=True)
            else:
                _record(options, figures, names[done], done.result())


def _detector(options: argparse.Namespace, figures: dict[str, Any]) -> None:
    run = next(run for run in _suite(options) if run.name == DETECTED)
    workspace = _workspace(options, run.corpus)
    federation = Federation(run.experiment, workspace.base, workspace.train)
    notes = read_corpus(options.corpora / "maccrobat/maccrobat.tar.gz").documents
    other = [sentence for note in notes[options.devel :: 2] for sentence in sentences(note)]
    stream = [*workspace.test, *other, *(s for note in workspace.train for s in sentences(note))]
    readers = []
    for number in range(1, len(federation.stages) + 1):
        path = options.work / f"readings-{'devel' if options.devel else 'test'}-{number}.json"
        if not path.exists():
            published, _ = load_task(options.work / "models" / f"task-{number}")
            write_atomic(path, detector.Readings.of(federation.trainer, published, stream).encode())
        readers.append(detector.Readings.decode(path.read_bytes(), place=path))
    counts = detector.measure(readers, federation.stages, same=workspace.test, other=other)
    _record(options, figures, "detector", counts)


def _speed(options: argparse.Namespace, figures: dict[str, Any]) -> None:
    documents = read_corpus(options.corpora / suite.CORPORA["bionlp13cg"][0]).documents
    sample = documents[:: max(1, len(documents) // options.sentences)]
    rates = speed.measure(open_checkpoint(options.encoder), sample, repeats=options.repeats)
    _record(options, figures, f"speed {_hardware()}", {"sentences": len(sample), "pieces_a_second": rates})


def _record(options: argparse.Namespace, figures: dict[str, Any], name: str, value: object) -> None:
    figures[name] = value
    lines = [f"{json.dumps(key)}: {json.dumps(figures[key])}" for key in sorted(figures)]
    write_atomic(options.out, ("{\n" + ",\n".join(lines) + "\n}\n").encode())
    print(f"{name}: done", flush=True)


def _hardware() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("runs", "detector", "speed", "tables"))
    parser.add_argument("corpora", type=Path, nargs="?", default=Path())
    parser.add_argument("--out", type=Path, default=Path("runs/learning.json"))
    parser.add_argument("--work", type=Path, default=Path("runs/learning"), help="the folder for checkpoints")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of run names, such as 'pg2 fsl*'")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="changes to the recipe")
    parser.add_argument("--workers", type=int, default=1, help="runs side by side")
    parser.add_argument("--devel", action="store_true", help="score on the development split")
    parser.add_argument("--sentences", type=int, default=3033, help="about how many `speed` trains on")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    figures = json.loads(options.out.read_bytes()) if options.out.exists() else {}
    if options.step == "tables":
        print(tables.render(figures))
    else:
        {"runs": _runs, "detector": _detector, "speed": _speed}[options.step](options, figures)


if __name__ == "__main__":
    main()
