"""CSV with a heading row, separated by commas, semicolons, tabs or bars."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from finer.backfill.notes import Columns, Note, Quoting, make_note, unreadable
from finer_core import limits
from finer_core.corpus.sources import Source
from finer_core.corpus.tables import DELIMITERS, plain_cell
from finer_core.decoding import BOM
from finer_core.errors import FinerError

_TITLE_ROWS = 20

_DIALECTS: dict[Quoting, dict[str, Any]] = {
    "double": {},
    "backslash": {"escapechar": "\\"},
    "single": {"quotechar": "'"},
    "none": {"quoting": csv.QUOTE_NONE},
}
_REMEDY = (
    "A note that holds the separator or a line end must be in double quotes; --quoting reads other kinds."
)


class _Row(NamedTuple):
    line: int
    cells: list[str]
    written: str


def read(source: Source, name: str, columns: Columns) -> Iterator[Note]:
    """Yield a note for each row of a CSV file."""
    if not source.head():
        return
    delimiter, (first, heading, _) = _heading(source, columns)
    text, id = columns.require(heading, place=source.place)
    width, others = _width(heading), (id, columns.find_patient(heading), columns.find_known(heading))
    padded = any(cell.startswith(" ") for cell in heading)
    rows = _rows(source, delimiter, columns.quoting, padded=padded)
    rows = (row for row in rows if row.line > first and not _same(row.cells, heading))  # `cat` repeats it
    for (line, cells, _), fault in _judged(rows, width, text, id):
        if fault:  # no id is given: in such a row, its cell may hold a piece of a note
            yield unreadable(f"{name} line {line}", f"{fault}. {_REMEDY}")
        else:
            note_id, owner, known = (None if n is None else plain_cell(cells[n]) for n in others)
            yield columns.with_known(
                make_note(f"{name} line {line}", note_id, cells[text], patient=owner), known
            )


def _judged(rows: Iterator[_Row], width: int, text: int, id: int | None) -> Iterator[tuple[_Row, str]]:
    """Yield each row with its fault, if it has one.

    A line end in a bare cell cuts a note in pieces. A piece has the wrong width, or words where the file has
    numbered ids. It puts the row that may hold the rest of its note in doubt.
    """
    numbered: bool | None = None

    def fault(row: _Row) -> str:
        nonlocal numbered
        if len(row.cells) < width or _width(row.cells) > width:
            return f"the row has {len(row.cells)} cells and the heading {width}"
        if id is None or not (name := plain_cell(row.cells[id])) or row.written.lstrip()[0] in "\"'":
            return ""
        has_number, spaced = any(map(str.isdigit, name)), len(name.split()) > 1
        numbered = has_number and not spaced if numbered is None else numbered
        in_prose = spaced or (not has_number and "".join(row.cells[id + 1 :]).startswith(" "))
        return "the row has words in place of an id" if numbered and in_prose else ""

    nothing = [(_Row(0, [], ""), "")]
    faults = chain(nothing, ((row, fault(row)) for row in rows), nothing)
    for (before, (row, own)), (_, after) in pairwise(pairwise(faults)):
        opens, closes = (row.written.strip()[end] in "\"'" for end in (0, -1))
        cut = (after[1] and text == width - 1 and not closes) or (before[1] and text == 0 and not opens)
        piece = after[0] if text else before[0]
        is_piece = len(piece.cells) <= width or (id is not None and len(piece.cells[id].split()) > 1)
        yield row, own or ("the row beside it may hold the rest of its note" if cut and is_piece else "")


def _heading(source: Source, columns: Columns) -> tuple[str, _Row]:
    """Find the separator, and the first row that names the text's column. Titles may come before."""
    found: list[tuple[str, _Row]] = []
    for delimiter in DELIMITERS:
        with suppress(FinerError):
            widest = 0
            for row in islice(_rows(source, delimiter, columns.quoting, padded=False), _TITLE_ROWS):
                text, id = columns.find(cells := row.cells)
                # Below a row as wide, a cell that says "Text" is more likely a value than a heading.
                if text is not None and (id is not None or _width(cells) > widest):
                    found.append((delimiter, row))
                    break
                widest = max(widest, _width(cells))
    if not found:
        raise columns.no_text(source.place)
    # Under the wrong separator, the headings "note;text" would read as the one heading "note text".
    return min(found, key=lambda each: (each[1][0], -len(each[1][1])))


def _rows(source: Source, delimiter: str, quoting: Quoting, *, padded: bool) -> Iterator[_Row]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(limits.LINE_CHARACTERS)
    written: list[str] = []

    def lines() -> Iterator[str]:
        for line in source.ended_lines():
            if line != "\x1a":
                written.append(line.lstrip(BOM))
                yield written[-1]

    reader = csv.reader(
        lines(), delimiter=delimiter, skipinitialspace=padded, strict=True, **_DIALECTS[quoting]
    )
    line = 1
    try:
        for cells in reader:
            if _width(cells):
                yield _Row(line, cells, "".join(written))
            written.clear()
            line = reader.line_num + 1
    except csv.Error:
        raise FinerError(
            f"{source.place} line {line}: not valid CSV, so where the later notes begin is in doubt. Close "
            'every quoted cell, and write a quote inside one as "". For \\" give --quoting backslash, '
            "and for bare quotes --quoting none."
        ) from None


def _width(cells: list[str]) -> int:
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _same(cells: list[str], heading: list[str]) -> bool:
    return list(map(plain_cell, cells)) == list(map(plain_cell, heading))
