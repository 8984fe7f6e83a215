"""CSV with a heading row, separated by commas, semicolons, tabs or bars."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from finer.backfill.notes import Columns, Note, make_note, unreadable
from finer_core import limits
from finer_core.corpus.sources import Source
from finer_core.corpus.tables import DELIMITERS, plain_cell
from finer_core.decoding import BOM
from finer_core.errors import FinerError

_TITLE_ROWS = 20

_Row = tuple[int, list[str]]


def read(source: Source, name: str, columns: Columns) -> Iterator[Note]:
    """Yield a note for each row of a CSV file."""
    if not source.head():
        return
    delimiter, (first, heading) = _heading(source, columns)
    text, id = columns.require(heading, place=source.place)
    width = _width(heading)
    padded = any(cell.startswith(" ") for cell in heading)
    for line, cells in _rows(source, delimiter, padded=padded):
        if line <= first or _same(cells, heading):  # files joined with `cat` repeat it
            continue
        place = f"{name} line {line}"
        if len(cells) < width or _width(cells) > width:
            # No id is given: in such a row, its cell may hold a piece of a note.
            yield unreadable(
                place,
                f"the row has {len(cells)} cells and the heading {width}. A note that holds the separator or "
                "a line end must be in double quotes.",
            )
        else:
            yield make_note(place, None if id is None else plain_cell(cells[id]), cells[text])


def _heading(source: Source, columns: Columns) -> tuple[str, _Row]:
    """Find the separator, and the first row that names the text's column. Titles may come before."""
    found: list[tuple[str, _Row]] = []
    for delimiter in DELIMITERS:
        with suppress(FinerError):
            widest = 0
            for line, cells in islice(_rows(source, delimiter, padded=False), _TITLE_ROWS):
                text, id = columns.find(cells)
                # Below a row as wide, a cell that says "Text" is more likely a value than a heading.
                if text is not None and (id is not None or _width(cells) > widest):
                    found.append((delimiter, (line, cells)))
                    break
                widest = max(widest, _width(cells))
    if not found:
        raise columns.no_text(source.place)
    # Under the wrong separator, the headings "note;text" would read as the one heading "note text".
    return min(found, key=lambda each: (each[1][0], -len(each[1][1])))


def _rows(source: Source, delimiter: str, *, padded: bool) -> Iterator[_Row]:
    """Each row that is not blank, with the line on which it starts."""
    csv.field_size_limit(limits.LINE_CHARACTERS)
    lines = (line.lstrip(BOM) for line in source.ended_lines() if line != "\x1a")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=padded, strict=True)
    line = 1
    try:
        for cells in reader:
            if _width(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise FinerError(
            f"{source.place} line {line}: not valid CSV, so where the later notes begin is in doubt. Close "
            'every quoted cell, and write a quote inside one as "".'
        ) from None


def _width(cells: list[str]) -> int:
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _same(cells: list[str], heading: list[str]) -> bool:
    return list(map(plain_cell, cells)) == list(map(plain_cell, heading))
