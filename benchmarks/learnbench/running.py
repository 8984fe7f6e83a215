"""One run through `finer simulate`'s workspace, scored on the development and the test split."""

import json
import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

from benchmarks.frozen import with_frozen_layers
from benchmarks.learnbench.suite import CORPORA, Run
from finer.simulate.federation import Federation
from finer.simulate.results import Experiment
from finer.simulate.runs import Watcher, Workspace, load_task
from finer_core.corpus.reading import read_corpus
from finer_core.files import write_atomic
from finer_core.learning.network import Network
from finer_core.records import sha256_hex
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import open_checkpoint

DETECTED = "pg2 fsl"  # the run whose models are kept, to measure the detector under


@dataclass(frozen=True)
class Bench:
    corpora: Path
    work: Path
    encoder: str
    settings: dict[str, str]
    devel: bool = True

    def splits(self, corpus: str) -> list[tuple[Document, ...]]:
        return [_documents(self.corpora / name) for name in CORPORA[corpus]]

    def federation(self, run: Run) -> Federation:
        return _Federation(run.experiment, open_checkpoint(self.encoder), self.splits(run.corpus)[0])

    def run(self, name: str) -> dict[str, Any]:
        run = Run.named(name, self.settings)
        train, _, test = self.splits(run.corpus)
        devel = _Development(self, run, keep=name == DETECTED)
        workspace = _Workspace(self.work, open_checkpoint(self.encoder), train, test)
        steps = workspace.run(run.experiment, devel if self.devel else None).steps
        return {
            "hardware": hardware(),
            "micro": [step.micro_f1 for step in steps],
            "macro": [step.macro_f1 for step in steps],
            "first_task_micro": [step.first_task_micro_f1 for step in steps],
            "devel_macro": [devel.macro(number) for number in range(1, len(steps) + 1) if self.devel],
            "last_per_type": steps[-1].per_type,
        }


class _Federation(Federation):
    def _network(self) -> type[Network]:
        return with_frozen_layers(super()._network(), self._recipe.frozen_layers)


class _Workspace(Workspace):
    def _federation(self, experiment: Experiment) -> Federation:
        return _Federation(experiment, self.base, self.train, device=self.device)


class _Development(Watcher):
    def __init__(self, bench: Bench, run: Run, *, keep: bool) -> None:
        self._bench, self._run, self._keep = bench, run, keep
        key = sha256_hex(f"{bench.encoder} {run.corpus}".encode() + run.experiment.encode())
        self._folder = bench.work / "devel" / key[:12]

    @cached_property
    def _federation(self) -> Federation:
        return self._bench.federation(self._run)

    def task_saved(self, folder: Path) -> None:
        latest, steps = load_task(folder)
        step = self._federation.score(len(steps) - 1, latest.model, self._bench.splits(self._run.corpus)[1])
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomic(self._folder / f"{len(steps)}.json", step.encode())
        if self._keep:
            shutil.copytree(folder, self._bench.work / "models" / folder.name, dirs_exist_ok=True)

    def macro(self, number: int) -> float:
        return float(json.loads((self._folder / f"{number}.json").read_bytes())["macro_f1"])


def hardware() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"


@cache
def _documents(path: Path) -> tuple[Document, ...]:
    return tuple(read_corpus(path).documents)
