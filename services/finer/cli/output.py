"""How commands print. Control characters are spelt out, so that no name or label can steer the terminal."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from finer.runtime.failures import one_line, printable


def say(*lines: str) -> None:
    """Print lines on standard output, and flush it."""
    print(printable("\n".join(lines)), flush=True)


def show_status(
    report: dict[str, Any], lines: Callable[[dict[str, Any]], list[str]], *, as_json: bool
) -> None:
    """Print a report as one JSON object, or as `lines` lays it out."""
    say(*([json.dumps(report)] if as_json else lines(report)))


def show(lines: Iterable[str], *, err: bool = False) -> None:
    """Print each item on one line, spelling out any line break inside it."""
    for line in lines:
        typer.echo(one_line(line), err=err)


@contextmanager
def progress_bars(unit: str, *, every: int) -> Iterator[Callable[[str, int | None], None]]:
    """Yield a progress callback: a bar for each stage on a terminal, else a line `every` so many."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def advance(stage: str, total: int | None) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.advance(tasks[stage])
            done = int(bars.tasks[tasks[stage]].completed)
            if not console.is_terminal and done % every == 0:
                typer.echo(f"{stage}: {done:,} {unit}", err=True)

        yield advance
