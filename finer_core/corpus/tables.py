"""Small tables that people keep in spreadsheets, read as pairs of cells."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from finer_core.errors import FinerError

DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 50


@dataclass(frozen=True, slots=True)
class Pair:
    """The key and the value in one row of a table."""

    line: int
    key: str = field(repr=False)
    value: str = field(repr=False)


def read_pairs(text: str, *, place: object, keys: str, values: str) -> Iterator[Pair]:
    """Yield each row's key and value. `keys` and `values` are patterns for their columns' headings.

    Without a heading row the table must have just those two columns, in that order. Titles above a heading,
    blank rows and blank columns are passed over.
    """
    sample = text.splitlines()[:_SAMPLE_ROWS]
    delimiter = max(DELIMITERS, key=lambda each: sum(each in line for line in sample))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((reader.line_num, [plain_cell(cell) for cell in cells]))
    except csv.Error:
        raise FinerError(
            f"{place} line {reader.line_num}: not valid CSV. Look for a quote that is never closed."
        ) from None
    for position, (_, cells) in enumerate(rows[:_SAMPLE_ROWS]):
        key, value = find_column(cells, keys), find_column(cells, values)
        if key is not None and value is not None and key != value:
            rows = [row for row in rows[position + 1 :] if row[1] != cells]
            break
    else:
        used = sorted({n for _, cells in rows for n, cell in enumerate(cells) if cell})
        if len(used) != 2:
            raise FinerError(
                f"{place}: has {len(used)} column(s) and no heading row that FINER knows. Save it as CSV "
                f"with the headings {keys.split('|')[0]},{values.split('|')[0]}."
            )
        key, value = used
    for line, cells in rows:
        padded = cells + [""] * (max(key, value) + 1 - len(cells))
        if padded[key]:
            yield Pair(line, padded[key], padded[value])


def plain_cell(cell: str) -> str:
    """Strip a cell of padding, and of the ="..." that keeps a spreadsheet from taking it for a number."""
    cell = cell.strip().strip("\ufeff\u200b\x1a")
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def find_column(cells: Sequence[str], pattern: str) -> int | None:
    """Return the column headed by the earliest of the pattern's alternatives."""
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    found = (n for name in pattern.split("|") for n, text in enumerate(headings) if re.fullmatch(name, text))
    return next(found, None)
