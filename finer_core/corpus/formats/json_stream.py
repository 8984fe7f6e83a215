"""JSON of any size, a record at a time: one to a line, one after another, or in an array.

The standard decoder parses each record. Streaming parsers such as ijson do not say on which line one is.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from finer_core import limits
from finer_core.corpus.formats.fields import Fields, as_fields
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_DECODER = json.JSONDecoder(strict=False)
# People join files with `cat`, byte order marks and all, and DOS programs end one with Ctrl-Z.
_SPACE = re.compile(r"[\s\ufeff\x1a]*")
# Lists under these names hold a whole export.
_BULK = ("projects", "documents")


class Cursor:
    """A position in a JSON file, which only moves forward."""

    def __init__(self, source: Source) -> None:
        self._source, self._chunks = source, source.chunks()
        self._buffer, self._at, self._line = "", 0, 1

    @property
    def place(self) -> str:
        """Where the next value starts."""
        self.peek()
        return f"{self._source.place} line {self._line}"

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            end = space.end() if space else self._at
            if end < len(self._buffer):
                self._advance(end)
                return self._buffer[end]
            # The last character stays, since it may be the first half of a line end.
            self._advance(max(self._at, end - 1))
            if not self._fill(1):
                return ""

    def value(self) -> object:
        place = self.place
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                if not self._read_on(place):
                    line = self._line + _line_ends(self._buffer, self._at, error.pos)
                    raise _invalid(place, f"({error.msg.removesuffix(' at')} on line {line})") from None
            except (RecursionError, ValueError):
                raise FinerError(
                    f"{place}: nested too deeply, or holds a number too long to read. Export it again."
                ) from None
            else:
                # A number near the end of the buffer may go on.
                if len(self._buffer) - end > 2 or not self._read_on(place):
                    self._advance(end)
                    return value

    def elements(self) -> Iterator[int]:
        """Stop before each element of an array, with its number from 1. The caller reads it."""
        return self._items("[", "]")

    def members(self) -> Iterator[str]:
        """Stop before each value of an object, with its name in lower case. The caller reads it."""
        for _ in self._items("{", "}"):
            if self.peek() != '"':
                raise _invalid(self.place, "where a name in double quotes should be")
            name = str(self.value())
            self._take(":")
            yield name.strip().lower()

    def _items(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        number = 0
        while self.peek() != closing:
            number += 1
            yield number
            if self.peek() != closing:
                self._take(",")
        self._take(closing)

    def _take(self, character: str) -> None:
        if self.peek() != character:
            raise _invalid(self.place, f'where "{character}" should be')
        self._at += 1

    def _advance(self, end: int) -> None:
        self._line += _line_ends(self._buffer, self._at, end)
        self._at = end

    def _read_on(self, place: str) -> bool:
        """Double what is held of the value at `place`, so that parsing it anew stays linear."""
        held = len(self._buffer) - self._at
        if held > limits.LINE_CHARACTERS:
            raise FinerError(
                f"{place}: not valid JSON, or a record of more than {limits.LINE_CHARACTERS:,} characters. "
                "Export it again, with one note to a record."
            )
        return self._fill(min(held, limits.LINE_CHARACTERS - held) + 1)

    def _fill(self, wanted: int) -> bool:
        more = []
        while wanted > 0 and (chunk := next(self._chunks, "")):
            more.append(chunk)
            wanted -= len(chunk)
        if more:
            self._buffer, self._at = "".join([self._buffer[self._at :], *more]), 0
        return bool(more)


def records(source: Source) -> Iterator[tuple[str, Fields]]:
    """Each record with its place."""
    cursor = Cursor(source)
    while opening := cursor.peek():
        for number in cursor.elements() if opening == "[" else (0,):
            place = f"{cursor.place}, record {number}" if number else cursor.place
            yield place, as_fields(cursor.value(), place, "a record")


def outline(source: Source) -> Fields:
    """The first record as far as it can be read, to tell formats apart. A bulk list ends it, as empty."""
    found: Fields = {}
    cursor = Cursor(source)
    if cursor.peek() in ("{", "["):
        with suppress(FinerError):
            if cursor.peek() == "[":
                next(cursor.elements(), None)
            for name in cursor.members():
                if name in _BULK and cursor.peek() == "[":
                    found[name] = []
                    break
                found[name] = cursor.value()
    return found


def _line_ends(text: str, start: int, end: int) -> int:
    if start >= end:
        return 0
    return text.count("\n", start, end) or text.count("\r", start, end) - text.startswith("\r\n", end - 1)


def _invalid(place: str, where: str) -> FinerError:
    return FinerError(
        f"{place}: not valid JSON {where}. The file may be cut short: export it again, or correct it."
    )
