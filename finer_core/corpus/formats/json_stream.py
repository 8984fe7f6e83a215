"""Reads JSON of any size, a record at a time: one to a line, one after another, or in an array.

ijson finds where each record starts and ends, and the standard decoder reads it. ijson's own values will not
do: it refuses NaN and raw tabs, which exports hold, and turns half of a surrogate pair into "?".
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import ijson

from finer_core import limits
from finer_core.corpus.formats.fields import Fields, as_fields
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_TO_BRACKET = re.compile(r"[^{}\[\]]*[{}\[\]]?")
_CLOSING_QUOTE = re.compile(r'(?<!\\)(?:\\\\)*+"')
# ijson is shown ASCII alone, without what it would refuse: a last comma, NaN, a long number, a surrogate.
_PRINTABLE = bytes(byte if byte > 31 else 32 if chr(byte).isspace() else 63 for byte in range(256))
_MASKED = re.compile(rb",\s*(?=[\]}])|NaN|Infinity|[0-9][0-9]{18,}|\\u[dD]")
_MASKS = {ord(","): b" ", ord("\\"): b"\\u0"}
# People join files with `cat`, byte order marks and all, and DOS programs end one with Ctrl-Z.
_SPACE = re.compile(r"[\s\ufeff\x1a]")
_DEPTH = 1000
_STEP = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
# Lists under these names hold a whole export.
_BULK = re.compile(r"(^|\.) *(projects|documents|pubtator3) *$", re.IGNORECASE)


class JsonStream:
    """Gives a file's `ijson.parse` events. It feeds ijson one bracket at a time, to know the line of each."""

    def __init__(self, source: Source) -> None:
        self._source, self._line, self._start, self._in_string = source, 1, 1, False
        self._record: io.StringIO | None = None
        self.depth = self._since_record = 0
        self._events = self._parse() if source.head() else iter(())

    def __iter__(self) -> Iterator[tuple[str, str, Any]]:
        """Yield the events. Leaving early closes the file: no garbage collector sees into ijson's parser."""
        yield from self._events

    @property
    def place(self) -> str:
        """Where the value of the last event starts."""
        return f"{self._source.place} line {self._start}"

    def record(self, event: str, place: str) -> Fields:
        """Read to the end of the object that the last `event` opened, and return it."""
        if event != "start_map":
            return as_fields(None, place, "a record")
        return as_fields(self.value(event), place, "a record")

    def value(self, event: str) -> object:
        """Read to the end of the object or the array that the last `event` opened, and return it."""
        self._record, outside = io.StringIO(), self.depth - 1
        self._record.write("{" if event == "start_map" else "[")
        next(event for event in self._events if self.depth == outside)
        return self._decode(self._record)

    def _decode(self, record: io.StringIO) -> object:
        text, self._record, self._since_record = record.getvalue(), None, 0
        try:
            return json.loads(text, strict=False)
        except json.JSONDecodeError as error:
            line = self._start + _line_ends(text[: error.pos])
            raise self._invalid(f"({error.msg.removesuffix(' at')} on line {line})") from None
        except (RecursionError, ValueError):
            raise self._invalid("(nested too deeply, or a number too long to read)") from None

    def _parse(self) -> Iterator[tuple[str, str, Any]]:
        try:
            for event in ijson.parse(ijson.from_iter(self._feed()), multiple_values=True):
                self._in_string, self.depth = False, self.depth + _STEP.get(event[1], 0)
                if self.depth > _DEPTH:
                    raise self._invalid("(nested too deeply)")
                yield event
        except ijson.JSONError:  # it quotes the text
            if self._record:
                self._decode(self._record)
            raise self._invalid(f"up to line {self._line}") from None

    def _feed(self) -> Iterator[bytes]:
        for piece in filter(None, self._pieces()):
            if self._record:
                self._record.write(piece)
            elif not self._in_string:
                self._start = self._line + _line_ends(piece[: len(piece) - len(piece.lstrip(", \t\r\n"))])
            self._line += _line_ends(piece)
            # ijson reads an open string anew with each piece, which takes minutes on a long note in RTF.
            if not self._in_string or _CLOSING_QUOTE.search(piece):
                self._in_string = True
                plain = (piece if self._record else _SPACE.sub(" ", piece)).encode("ascii", "replace")
                yield _MASKED.sub(lambda match: _MASKS.get(match[0][0], b"1111"), plain.translate(_PRINTABLE))
        # Without this, ijson passes over a string that opens between records and never closes.
        yield b"\n"

    def _pieces(self) -> Iterator[str]:
        rest = ""
        for piece in (piece for chunk in self._source.chunks() for piece in _TO_BRACKET.findall(chunk)):
            rest += piece
            self._since_record += len(piece)
            if self._since_record > limits.LINE_CHARACTERS:
                raise self._invalid(f"or a record of more than {limits.LINE_CHARACTERS:,} characters")
            if piece.endswith(("{", "}", "[", "]")):
                yield rest
                rest = ""
        yield rest

    def _invalid(self, where: str) -> FinerError:
        return FinerError(
            f"{self.place}: not valid JSON {where}. The file may be cut short: export it again or correct it."
        )


def records(source: Source) -> Iterator[tuple[str, Fields]]:
    """Yield each record with its place."""
    stream, number = JsonStream(source), 0
    for prefix, event, _ in stream:
        number = number + 1 if prefix else 0
        if prefix or not event.endswith("_array"):
            place = f"{stream.place}, record {number}" if number else stream.place
            yield place, stream.record(event, place)


def outline(source: Source) -> Fields:
    """Return the first record as far as it can be read, to tell formats apart. A bulk list ends it."""
    builder, stream, opening = ijson.ObjectBuilder(), JsonStream(source), source.head()[:1]
    outside = int(opening == "[")
    with suppress(FinerError):
        for prefix, event, value in islice(stream if opening in "[{" else (), outside, None):
            if stream.depth <= outside:
                break
            builder.event(event, value)
            if (event, stream.depth) == ("start_array", outside + 2) and _BULK.search(prefix):
                break
    return as_fields(builder.value, "", "") if isinstance(builder.value, dict) else {}


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")
