"""A run's progress on standard error: a line for each task, and on a terminal a bar of rounds."""

from typing import Self

import rich.progress
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TimeElapsedColumn
from rich.text import Text

from finer.runtime.failures import printable
from finer.simulate.results import Step
from finer.simulate.runs import Watcher


class Progress(Watcher):
    """A Watcher that prints to standard error. Its bar shows within a `with` block."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "rounds", TimeElapsedColumn())
        hidden = not self._console.is_terminal
        self._bar = rich.progress.Progress(*columns, console=self._console, transient=True, disable=hidden)
        self._task, self._name = self._bar.add_task("starting", total=None), ""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def started(self, name: str, *, rounds: int, done: int) -> None:
        """Name the bar, and set it to `done` of `rounds`."""
        self._name = name
        self._bar.update(self._task, description=name, total=rounds, completed=done)

    def round_done(self) -> None:
        """Advance the bar by one round."""
        self._bar.advance(self._task)

    def task_done(self, number: int, step: Step) -> None:
        """Print the task's F1 scores and the types that it added."""
        line = (
            f"{self._name} task {number + 1}: micro-F1 {step.micro_f1:.1f}, macro-F1 {step.macro_f1:.1f} "
            f"after adding {', '.join(step.new_types)}"
        )
        self._console.print(Text(printable(line)), soft_wrap=True)
