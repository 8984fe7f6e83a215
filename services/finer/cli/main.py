"""The entry point: finds the command, and turns failures into messages that hold no note text."""

import importlib
import importlib.metadata
import os
import sys
from typing import Annotated

import typer

from finer.runtime.children import follow_parent
from finer.runtime.extras import NODE_PACKAGES, missing_extra
from finer.runtime.failures import describe
from finer_core.errors import FinerError

# Each is a module here with a Typer `app`: either a group of commands, or one command of the same name.
_GROUPS = ("steward", "aggregator", "node", "data", "audit")
_SINGLE = ("demo", "train", "export", "serve", "tag", "backfill", "evaluate", "simulate", "doctor")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(importlib.metadata.version("finer-fl"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train a clinical entity tagger across hospitals, add types over time, and serve it on site."""


def build(only: str | None = None) -> typer.Typer:
    """Build the whole command tree, or just the branch `only`, which starts faster."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    names = (*_SINGLE, *_GROUPS)
    for name in [only] if only in names else names:
        branch = importlib.import_module(f"finer.cli.{name}").app
        app.add_typer(branch, name=name if name in _GROUPS else None)
    return app


def main() -> None:
    """Run `finer`. A failure prints a message without a traceback, and ends with status 1."""
    follow_parent()
    try:
        build(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="finer")
    except BrokenPipeError:
        # The reader left, as `head` does; keep the interpreter's last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        print(f"finer: {describe(_explained(error))}", file=sys.stderr)
        sys.exit(1)


def _explained(error: Exception) -> Exception:
    """Name the extra that would supply a missing package."""
    package = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if package == "ray":
        return FinerError(
            "--ray needs Ray, which FINER's `ray` extra installs: pip install '.[cpu,ray]' in a clone, on "
            "every machine of the cluster."
        )
    return missing_extra(package) if package in (*NODE_PACKAGES, "pyarrow") else error
