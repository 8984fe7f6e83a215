"""How commands print. Control characters are spelt out, so that no name or label can steer the terminal."""

import json
from collections.abc import Callable, Iterable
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
