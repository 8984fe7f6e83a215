"""Writes notes into a new folder that only its owner can read, whole or not at all."""

from collections.abc import Iterable
from pathlib import Path

from finer_core.corpus.writers import brat, jsonl, label_studio
from finer_core.corpus.writers.outgoing import Outgoing, OutputFormat
from finer_core.errors import FinerError
from finer_core.files import atomic_path

_WRITERS = {"label-studio": label_studio.write, "brat": brat.write, "jsonl": jsonl.write}


def check_vacant(folder: Path) -> None:
    """Raise FinerError if there is anything at `folder`, where it may be annotators' work."""
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise FinerError(f"{folder}: exists, and is not an empty folder. Choose a new --out.")


def write_notes(folder: Path, format: OutputFormat, notes: Iterable[Outgoing]) -> None:
    """Make `folder`, with `notes` in it in `format`. It holds one note in memory at a time."""
    check_vacant(folder)
    with atomic_path(folder.resolve()) as partial:
        partial.mkdir(mode=0o700)
        _WRITERS[format](partial, notes)
        for file in partial.iterdir():
            file.chmod(0o600)
