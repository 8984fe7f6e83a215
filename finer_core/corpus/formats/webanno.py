"""WebAnno TSV 3, which INCEpTION exports: each sentence as #Text= lines, then a row for each token.

Every token is found in its sentence, so that no way of counting offsets can shift a span. Only a part of a
token goes by its offsets, which are in UTF-16 units. The text between sentences is not in the file.
"""

import re
from collections.abc import Iterator

from finer_core import limits
from finer_core.corpus.formats.cells import tabbed_cells
from finer_core.corpus.formats.inception import project_files, read_version
from finer_core.corpus.formats.webanno_layers import Column, choose_columns
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_HEADER = re.compile(r'"?#\s*FORMAT\s*=\s*WebAnno TSV 3', re.IGNORECASE)
_ROW_NUMBER = re.compile(r"[0-9]+-[0-9]+(\.[0-9]+)?")
_OFFSETS = re.compile(r"([0-9]{1,12})-([0-9]{1,12})")
_STACKED = re.compile(r"(?:\\.|[^\\|])+")
_NUMBERED = re.compile(r"(.*)\[([0-9]{1,12})\]", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)", re.DOTALL)
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}
_WORD_CHARACTER = re.compile(r"[^\W_]")


class _Note:
    """The text so far, and where in it the last token was found."""

    def __init__(self) -> None:
        self._before: list[str] = []
        self._origin = self._at = self._token_offset = self._token_end = 0
        self._sentence = self._token = self._place = ""
        self._lines: list[str] = []

    def add_line(self, text: str, place: str) -> None:
        if not self._lines:
            self._check_complete()
            self._place = place
        self._lines.append(_unescape(text))

    def find_token(self, cell: str, start: int, end: int, place: str) -> tuple[int, int]:
        if self._lines:
            self._next_sentence(adjoining=start == self._token_end)
        # Early releases escaped a token, and a spreadsheet quotes one.
        unquoted = cell[1:-1].replace('""', '"') if len(cell) > 2 and cell[0] == cell[-1] == '"' else cell
        for token in (cell, _unescape(cell), unquoted):
            found = self._sentence.find(token, self._at)
            if found >= 0 and not _WORD_CHARACTER.search(self._sentence, self._at, found):
                self._token, self._token_offset, self._token_end = token, start, end
                self._at = found + len(token)
                return self._origin + found, self._origin + self._at
        raise _mismatch(place)

    def find_part(self, cell: str, start: int, end: int, place: str) -> tuple[int, int]:
        units, skipped = self._token.encode("utf-16-le", "surrogatepass"), start - self._token_offset
        first = len(units[: 2 * skipped].decode("utf-16-le", "replace"))
        for part in (cell, _unescape(cell)):
            if self._token and skipped >= 0 and not self._lines and self._token.startswith(part, first):
                at = self._origin + self._at - len(self._token) + first
                return at, at + len(part)
        raise _mismatch(place)

    def text(self) -> str:
        self._next_sentence(adjoining=not self._lines)
        self._check_complete()
        return "".join([*self._before, self._sentence])

    def _next_sentence(self, *, adjoining: bool) -> None:
        ended = self._sentence + ("" if adjoining or not self._sentence else "\n")
        self._before.append(ended)
        self._origin += len(ended)
        self._check_complete()
        self._sentence, self._at = "\n".join(self._lines).strip(), 0
        self._lines.clear()
        if self._origin > limits.NOTE_CHARACTERS:
            raise FinerError(
                f"{self._place}: the document passes {limits.NOTE_CHARACTERS:,} characters. Split it into "
                "its notes."
            )

    def _check_complete(self) -> None:
        if _WORD_CHARACTER.search(self._sentence, self._at):
            raise FinerError(
                f"{self._place}: some words of this sentence have no row. The file may be cut short: export "
                "it again."
            )


def _recognises(source: Source) -> bool:
    return bool(_HEADER.match(source.head()))


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    return read_version(source.place, lambda: _parse(source, context), context.report)


def _parse(source: Source, context: ReadContext) -> tuple[str, list[Mention]]:
    note = _Note()
    headers: list[str] = []
    columns: list[Column] | None = None
    width = 0
    marked: dict[object, Mention] = {}
    for number, padded in source.lines():
        place, line = f"{source.place} line {number}", padded.lstrip().rstrip("\t")
        if line.startswith('"#'):
            line = line.rstrip()[1:-1].replace('""', '"')
        if line[:6].lower() == "#text=":
            note.add_line(line[6:], place)
        elif line[:3].upper() == "#T_" or _HEADER.match(line):
            if columns is not None:
                raise FinerError(f"{place}: a second header. Keep each note in a file of its own.")
            headers += [] if _HEADER.match(line) else [line[1:]]
        elif line.strip() and not line.startswith("#"):
            if columns is None:
                columns, width = choose_columns(headers, context, place=source.place)
            cells = tabbed_cells(line) if "\t" in line else line.split()
            start, end = _locate(note, cells, width, place)
            for column in columns:
                for n, (label, span) in enumerate(_values(cells[column.index], column)):
                    # The rows of one span share a number in brackets.
                    key = (column, span) if span else (column, number, n)
                    first = marked.get(key) or Mention(place, label, ((start, end),))
                    whole = (min(start, first.pieces[0][0]), max(end, first.pieces[0][1]))
                    marked[key] = Mention(first.place, first.label, (whole,))
    return note.text(), list(marked.values())


def _locate(note: _Note, cells: list[str], width: int, place: str) -> tuple[int, int]:
    # A part of no width has an empty cell, which is lost if it is the last.
    cells = [*cells, ""] if len(cells) == 2 else cells
    row = _ROW_NUMBER.fullmatch(cells[0]) if len(cells) == width else None
    if not (row and (offsets := _OFFSETS.fullmatch(cells[1]))):
        raise FinerError(
            f"{place}: not a row of {width} columns that starts like 1-1<tab>0-4. Export the file again; a "
            "spreadsheet turns such numbers into dates."
        )
    find = note.find_part if row[1] else note.find_token
    return find(cells[2], int(offsets[1]), int(offsets[2]), place)


def _values(cell: str, column: Column) -> Iterator[tuple[str, str | None]]:
    """Each span's label, which is empty if it was given none, and its number if it has one."""
    for value in _STACKED.findall(cell):
        numbered = _NUMBERED.fullmatch(value)
        label, number = (numbered[1], numbered[2]) if numbered else (value, None)
        if label == "_":
            continue
        if not column.feature:
            yield column.layer, number
        else:
            yield "" if label == "*" else _unescape(label).strip(), number


def _unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPED.get(match[1], match[1])

    if "\\" not in text:
        return text
    # Before version 3.2 an emoji was escaped as its two halves.
    halves = _ESCAPE.sub(character, text).encode("utf-16-le", "surrogatepass")
    return halves.decode("utf-16-le", "surrogatepass")


def _mismatch(place: str) -> FinerError:
    return FinerError(f"{place}: this token is not in its place in the #Text above. Export the file again.")


FORMAT = Format("webanno", (), _recognises, _read, versioned=True, clutter=project_files)
