"""Progress on standard error: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from finer.runtime.failures import printable

_LINE_SECONDS = 10


def tell(line: str) -> None:
    """Print a line on standard error, with control characters spelt out."""
    print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def progress(*, done: int, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of notes in each shard that is written."""
    started = told = time.monotonic()
    count = done
    terminal = sys.stderr.isatty()
    bar = Progress(
        BarColumn(), TextColumn("{task.description}"), console=Console(stderr=True), disable=not terminal
    )
    task = bar.add_task(f"{done:,} of {total:,} notes", total=total, completed=done)

    def advance(notes: int) -> None:
        nonlocal count, told
        count, now = count + notes, time.monotonic()
        rate = (count - done) / max(now - started, 1e-3)
        left = timedelta(seconds=round((total - count) / rate))
        line = f"{count:,} of {total:,} notes, {rate:,.1f} a second, {left} left"
        bar.update(task, completed=count, description=line)
        if not terminal and (now - told >= _LINE_SECONDS or count == total):
            told = now
            tell(line)

    with bar if terminal else nullcontext():
        yield advance
