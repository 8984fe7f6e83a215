"""The demo's output on a terminal."""

import time
from collections.abc import Sequence

from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from finer.runtime.failures import printable
from finer.simulate.results import Step


class Display:
    """Prints the demo's progress and scores to standard output."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._started = time.monotonic()

    def heading(self, text: str) -> None:
        """Print `text` in bold, after an empty line."""
        self._console.print(Text(f"\n{printable(text)}", "bold"), soft_wrap=True)

    def line(self, text: str) -> None:
        """Print `text` after the minutes and seconds since the demo began."""
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self._console.print(
            Text.assemble((f"{minutes:2}:{seconds:02}  ", "dim"), printable(text)), soft_wrap=True
        )

    def plain(self, text: Text) -> None:
        """Print styled text as it is. The caller must have made it safe for a terminal."""
        self._console.print(text, soft_wrap=True)

    def busy(self, text: str) -> Status:
        """Return a spinner that shows `text` for the length of a `with` block."""
        return self._console.status(Text(printable(text)))

    def scores(self, steps: Sequence[Step]) -> None:
        """Print a table of F1 after each task, by type and overall."""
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
