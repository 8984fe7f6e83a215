"""Reads JSON of any size, a record at a time: one to a line, one after another, or in an array.

ijson finds where each record starts and ends, and the standard decoder reads it. ijson's own values will not
do: it refuses NaN and raw tabs, which exports hold, and turns half of a surrogate pair into "?".
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ijson

from finer_core import limits
from finer_core.corpus.formats.fields import Fields, as_fields
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_TO_BRACE = re.compile(r"[^{}]*[{}]?")
# ijson is shown ASCII alone, without what it would refuse: a last comma, NaN, a long number, a surrogate.
_BLANKED = bytes(byte if 32 < byte < 127 else 32 for byte in range(256))
_MASKED = re.compile(rb",\s*(?=[\]}])|NaN|Infinity|[0-9][0-9]{18,}|\\u[dD]")
_MASKS = {ord(","): b" ", ord("\\"): b"\\u0"}
_CLOSING_QUOTE = re.compile(r'"(?<![^\\]\\")')
_DEPTH = 1000
_STEP = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
# Lists under these names hold a whole export.
_BULK = ("projects", "documents")


class _Scanner:
    """Feeds ijson a file up to one brace at a time, since it gives no positions."""

    def __init__(self, source: Source) -> None:
        self._source, self._line, self._in_string = source, 1, False
        self.record: io.StringIO | None = None
        self.start = 1

    def events(self) -> Iterator[tuple[str, Any]]:
        """Yield ijson's events. Its errors quote the text, so none is passed on."""
        try:
            for event in ijson.basic_parse(
                ijson.from_iter(self._feed()), multiple_values=True, use_float=True
            ):
                self._in_string = False
                yield event
        except (ijson.JSONError, UnicodeError):
            if self.record:
                self.take()
            raise self.invalid(f"up to line {self._line}") from None

    def begin(self) -> None:
        """Start keeping the text of the record whose opening brace was just read."""
        self.record, self.start = io.StringIO(), self._line
        self.record.write("{")

    def take(self) -> object:
        """Decode the record that was kept."""
        text, self.record = self.record.getvalue() if self.record else "", None
        try:
            return json.loads(text, strict=False)
        except json.JSONDecodeError as error:
            line = self.start + _line_ends(text[: error.pos])
            raise self.invalid(f"({error.msg.removesuffix(' at')} on line {line})") from None
        except (RecursionError, ValueError):
            raise self.invalid("(nested too deeply, or a number too long to read)") from None

    def invalid(self, where: str) -> FinerError:
        """Make the error for a fault in the current record, or after the last one."""
        return FinerError(
            f"{self._source.place} line {self.start}: not valid JSON {where}. The file may be cut short: "
            "export it again, or correct it."
        )

    def _feed(self) -> Iterator[bytes]:
        for piece in filter(None, self._pieces()):
            if self.record:
                self.record.write(piece)
            else:
                self.start = self._line + _line_ends(piece[: len(piece) - len(piece.lstrip(", \t\r\n"))])
            self._line += _line_ends(piece)
            # ijson reads an open string anew with each piece, which takes minutes on a long note in RTF.
            if not self._in_string or _CLOSING_QUOTE.search(piece):
                self._in_string = True
                plain = piece.encode(errors="replace").translate(_BLANKED)
                yield _MASKED.sub(lambda match: _MASKS.get(match[0][0], b"1111"), plain)
        # Without this, ijson passes over a string that opens between records and never closes.
        yield b"\n"

    def _pieces(self) -> Iterator[str]:
        rest = ""
        for chunk in self._source.chunks():
            for piece in _TO_BRACE.findall(chunk):
                rest += piece
                if len(rest) + (self.record.tell() if self.record else 0) > limits.LINE_CHARACTERS:
                    raise self.invalid(f"or a record of more than {limits.LINE_CHARACTERS:,} characters")
                if piece.endswith(("{", "}")):
                    yield rest
                    rest = ""
        yield rest


def records(source: Source) -> Iterator[tuple[str, Fields]]:
    """Yield each record with its place."""
    for place, numbers, record in nested_records(source, ()):
        yield f"{place}, record {numbers[0]}" if numbers else place, record


def nested_records(source: Source, lists: tuple[str, ...]) -> Iterator[tuple[str, list[int], Fields]]:
    """Yield the objects in the named `lists`, each list within the last, with line and numbers from 1."""
    if not source.head():
        return
    scanner, depth = _Scanner(source), 0
    path: list[Any] = []  # the name or number of the current value in each open object or array
    for event, value in scanner.events():
        if scanner.record:
            if (depth := depth + _STEP.get(event, 0)) > _DEPTH:
                raise scanner.invalid("(nested too deeply)")
            if not depth:
                place = f"{source.place} line {scanner.start}"
                yield place, [n for n in path if isinstance(n, int)], as_fields(scanner.take(), place, "")
        elif event == "map_key":
            path[-1] = value.strip().lower()
        elif _STEP.get(event) == -1:
            path.pop()
        else:
            if path and isinstance(path[-1], int):
                path[-1] += 1
            wanted = not lists or tuple(path[::2]) == lists[: (len(path) + 1) // 2]
            is_list = len(path) % 2 if lists else not path and event == "start_array"
            if len(path) > _DEPTH or (wanted and event != ("start_array" if is_list else "start_map")):
                what = "a list is not a JSON array" if is_list else "a record is not a JSON object"
                raise FinerError(f"{source.place} line {scanner.start}: {what}. Export the file again.")
            if wanted and not is_list and len(path) >= 2 * len(lists):
                scanner.begin()
                depth = 1
            elif event in _STEP:
                path.append(0 if event == "start_array" else "")


def outline(source: Source) -> Fields:
    """Return the first record as far as it can be read, to tell formats apart. A bulk list ends it."""
    builder, depth = ijson.ObjectBuilder(), 0
    if source.head().startswith(("{", "[")):
        with suppress(FinerError):
            for number, (event, value) in enumerate((scanner := _Scanner(source)).events()):
                if not number and event == "start_array":
                    continue
                if not depth:
                    if event != "start_map":
                        break
                    scanner.begin()
                builder.event(event, value)
                depth += _STEP.get(event, 0)
                bulk = depth == 2 and event == "start_array" and builder.key.strip().lower() in _BULK
                if bulk or not 0 < depth < _DEPTH:
                    break
    return as_fields(builder.value, "", "") if isinstance(builder.value, dict) else {}


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")
