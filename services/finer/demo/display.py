"""What the demo shows."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

from finer.runtime.failures import printable
from finer.simulate.results import Step


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._started = time.monotonic()

    def heading(self, text: str) -> None:
        self._console.print(Text(f"\n{printable(text)}", "bold"), soft_wrap=True)

    def line(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self._console.print(
            Text.assemble((f"{minutes:2}:{seconds:02}  ", "dim"), printable(text)), soft_wrap=True
        )

    def plain(self, text: Text) -> None:
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def busy(self, text: str) -> Iterator[None]:
        with self._console.status(Text(printable(text))):
            yield

    def scores(self, steps: Sequence[Step]) -> None:
        table = Table("Type", box=None, pad_edge=False)
        for number in range(len(steps)):
            table.add_column(f"after task {number + 1}", justify="right")
        for name in steps[-1].types:
            cells = [f"{step.per_type[name]:.1f}" if name in step.per_type else "-" for step in steps]
            table.add_row(Text(printable(name)), *cells)
        table.add_row("task 1's types", *(f"{step.first_task_micro_f1:.1f}" for step in steps), style="bold")
        table.add_row("macro-F1", *(f"{step.macro_f1:.1f}" for step in steps), style="bold")
        table.add_row("micro-F1", *(f"{step.micro_f1:.1f}" for step in steps), style="bold")
        self._console.print(table)
