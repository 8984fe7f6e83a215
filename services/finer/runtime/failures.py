"""What may be said about a failure, and how foreign text is made safe for a terminal or a log."""

import traceback
from pathlib import Path

from finer_core.errors import FinerError


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot move a terminal's cursor or reorder a line."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def one_line(value: object) -> str:
    """Make a value `printable`, with its line breaks spelt out too."""
    return printable(str(value)).replace("\n", "\\n")


def describe(error: BaseException) -> str:
    """Return a message for `error` that holds no note text: an unexpected one gives only type and place."""
    if isinstance(error, FinerError):
        return printable(str(error))
    if isinstance(error, OSError) and error.strerror:
        return printable(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    trail = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"unexpected {type(error).__name__} at {trail} (its message is withheld: it could quote a note)"
