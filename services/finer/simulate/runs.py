"""Runs in an output folder, which resume task by task and share a first task where it is identical.

A run lives in `runs/METHOD-KEY`, where the key is a digest of everything that it depends on. So a changed
setting or corpus starts another run, and never continues a different one.
"""

import hashlib
import importlib.metadata
import shutil
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from finer.simulate.federation import Federation, Published
from finer.simulate.methods import method_named
from finer.simulate.results import Experiment, Result, Sources, Step
from finer_core.errors import FinerError
from finer_core.federation.published import ModelCard, decode_weights, encode_weights
from finer_core.files import atomic_path, locked, remove_partials, write_atomic
from finer_core.records import Record, canonical, sha256_hex
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint

RESULT = "result.json"
_NEED_A_TEACHER = {
    "method",
    "pseudo_label_weight",
    "prd_weight",
    "kd_weight",
    "head_warm_up_steps",
    "later_rate_scale",
    "review_sentences",
}


class Saved(Record):
    """The contents of state.json in a saved task: its last model's card, and the scores so far."""

    format: Literal[1] = 1
    card: ModelCard
    steps: tuple[Step, ...]


class Watcher:
    """Receives a run's progress. A subclass overrides the events that it wants."""

    def started(self, name: str, *, rounds: int, done: int) -> None:
        """Report that method `name` has `done` of its `rounds` behind it. A run may report this twice."""

    def round_done(self) -> None:
        """Report that one more round has been trained."""

    def task_done(self, number: int, step: Step) -> None:
        """Report the scores after task `number`, counted from 0, even if an earlier run trained it."""

    def task_saved(self, folder: Path) -> None:
        """Report that the newest task is in `folder`, for `load_task`, until the next one is saved."""


@dataclass(frozen=True)
class Workspace:
    """An output folder, with the base model and the corpora that its runs share."""

    folder: Path
    base: BaseCheckpoint
    train: Sequence[Document]
    test: Sequence[Document]
    device: str = "auto"
    unannotated: Sequence[Document] = ()

    @cached_property
    def sources(self) -> Sources:
        """The digests of the base model and the corpora, with FINER's version."""
        release = importlib.metadata.version("finer-fl")
        return Sources(
            encoder=self.base.digest(),
            train=_digest(self.train),
            test=_digest(self.test),
            release=release,
            unannotated=_digest(self.unannotated) if self.unannotated else "",
        )

    def run(self, experiment: Experiment, watcher: Watcher | None = None) -> Result:
        """Run an experiment from its last saved task, or return its result if it has finished.

        Raises FinerError if another process is running the same one.
        """
        method_named(experiment.method)
        folder = self.folder / "runs" / f"{experiment.method}-{self._key(experiment.model_dump(mode='json'))}"
        finished = (folder / RESULT).exists()
        federation = None if finished else self._federation(experiment)
        busy = f"{folder}: another process is running this simulation. Wait for it."
        with locked(folder / "lock", busy=busy):
            if federation and not (folder / RESULT).exists():
                steps = self._continue(federation, experiment, folder, watcher or Watcher())
                write_result(folder, Result.of(steps, experiment, self.sources))
            _prune(folder, keep=None)
        return Result.read(folder / RESULT)

    def results(self) -> list[Result]:
        """Return the finished runs on this test corpus, oldest first."""
        paths = sorted(self.folder.glob(f"runs/*/{RESULT}"), key=lambda path: path.stat().st_mtime_ns)
        return [result for result in map(Result.read, paths) if result.sources.test == self.sources.test]

    def _federation(self, experiment: Experiment) -> Federation:
        return Federation(experiment, self.base, self.train, device=self.device, unannotated=self.unannotated)

    def _continue(
        self, federation: Federation, experiment: Experiment, folder: Path, watcher: Watcher
    ) -> tuple[Step, ...]:
        def advance(latest: Published, steps: tuple[Step, ...], target: Path) -> None:
            latest = federation.learn(len(steps), latest, watcher.round_done)
            _save(target, latest, (*steps, federation.score(len(steps), latest.model, self.test)))

        tasks, rounds = len(federation.tasks), experiment.scenario.rounds
        first = self.folder / "first-tasks" / self._first_task_key(experiment) / "task-1"
        done = [path for n in range(2, tasks + 1) if (path := folder / f"task-{n}").exists()]
        with locked(first.parent / "lock"):
            remove_partials(first.parent)
            if not done and not first.exists():
                watcher.started(experiment.method, rounds=tasks * rounds, done=0)
                advance(federation.start, (), first)
        target = done[-1] if done else first
        latest, steps = load_task(target)
        watcher.task_saved(target)
        watcher.started(experiment.method, rounds=tasks * rounds, done=len(steps) * rounds)
        for number, step in enumerate(steps):
            watcher.task_done(number, step)
        while len(steps) < tasks:
            target = folder / f"task-{len(steps) + 1}"
            advance(latest, steps, target)
            _prune(folder, keep=target)
            latest, steps = load_task(target)
            watcher.task_saved(target)
            watcher.task_done(len(steps) - 1, steps[-1])
        return steps

    def _first_task_key(self, experiment: Experiment) -> str:
        # A classifier is the first task's teacher, and private training has a loss of its own.
        if experiment.recipe.keep_head or self.base.is_public_start or experiment.privacy:
            return self._key(experiment.model_dump(mode="json"))
        method, scenario = method_named(experiment.method), experiment.scenario
        recipe = experiment.recipe.model_dump(mode="json", exclude=_NEED_A_TEACHER)
        # With full coverage, FSL's first task is everybody's plain cross-entropy.
        uneven = scenario.partial_first or len({document.types for document in self.train}) > 1
        if not (special := method.coverage and uneven):
            del recipe["freeze_uncovered"]
        kind = [special, method.cosine, method.pooled, method.alone]
        kind += [True] * method.as_dealt
        return self._key([kind, scenario.model_dump(mode="json"), recipe])

    def _key(self, settings: object) -> str:
        return sha256_hex(canonical([self.sources.model_dump(), settings]))[:12]


def write_result(folder: Path, result: Result) -> None:
    """Write or replace result.json in `folder`, atomically."""
    write_atomic(folder / RESULT, result.model_dump_json(indent=1).encode() + b"\n")


def _save(target: Path, latest: Published, steps: tuple[Step, ...]) -> None:
    with atomic_path(target) as partial:
        partial.mkdir(mode=0o700)  # a model can memorise the text that it was trained on
        (partial / "weights.safetensors").write_bytes(encode_weights(latest.model))
        (partial / "state.json").write_bytes(Saved(card=latest.card, steps=steps).encode())


def load_task(folder: Path) -> tuple[Published, tuple[Step, ...]]:
    """Read a saved task's model and the scores so far. Raises FinerError if it is damaged."""
    try:
        saved = Saved.read(folder / "state.json")
        model = decode_weights(saved.card, (folder / "weights.safetensors").read_bytes(), place=folder)
    except (FinerError, FileNotFoundError):
        raise FinerError(
            f"{folder}: damaged, or saved by another release. Delete this folder to train its task again."
        ) from None
    return Published(saved.card, model), saved.steps


def _prune(folder: Path, *, keep: Path | None) -> None:
    remove_partials(folder)
    for path in folder.glob("task-*"):
        if path != keep:
            shutil.rmtree(path)


def _digest(documents: Sequence[Document]) -> str:
    digest = hashlib.sha256()
    for document in documents:
        digest.update(canonical([document.text, list(map(astuple, document.spans)), sorted(document.types)]))
    return digest.hexdigest()
