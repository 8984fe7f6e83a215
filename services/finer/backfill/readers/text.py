"""A text file is one note, and its name is the note's id."""

from collections.abc import Iterator

from finer.backfill.notes import Columns, Note
from finer_core.corpus.sources import Source
from finer_core.decoding import BOM
from finer_core.errors import FinerError


def read(source: Source, name: str, columns: Columns) -> Iterator[Note]:
    """Yield a text file as one note, which fails if the file cannot be read."""
    try:
        note = Note(source=name, id=name, text=source.text().removeprefix(BOM))
    except FinerError as error:
        cause = str(error).removeprefix(source.place).lstrip(": ")
        note = Note(source=name, id=name, error_code="unreadable", error=cause)
    except (FileNotFoundError, PermissionError) as error:
        note = Note(source=name, id=name, error_code="unreadable", error=f"{error.strerror}.")
    yield note
