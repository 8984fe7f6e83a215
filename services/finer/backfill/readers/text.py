"""A text file is one note, and its name is the note's id."""

from collections.abc import Iterator
from pathlib import Path

from finer.backfill.notes import Columns, Note
from finer_core.corpus.sources import streamed_source
from finer_core.decoding import BOM
from finer_core.errors import FinerError


def read(path: Path, name: str, columns: Columns) -> Iterator[Note]:
    try:
        note = Note(source=name, id=name, text=streamed_source(path).text().removeprefix(BOM))
    except FinerError as error:
        cause = str(error).removeprefix(str(path)).lstrip(": ")
        note = Note(source=name, id=name, error_code="unreadable", error=cause)
    except (FileNotFoundError, PermissionError) as error:
        note = Note(source=name, id=name, error_code="unreadable", error=f"{error.strerror}.")
    yield note
