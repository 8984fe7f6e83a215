"""How a CoNLL file is laid out: what separates its columns, and which hold the token and the tag."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from finer_core.corpus.sources import Source

DOCUMENT_START = re.compile(r'\s*"?-DOCSTART-(?:\s+\(([^()\s]+)\))?', re.IGNORECASE)

_SAMPLE_LINES = 1000
_SEPARATORS = ("\t", ",", ";", "|")
_TAG = re.compile(r"[OoBI]|[BIESLUMbi][-_][^\W\d].*|\S+-[BIESLU]")
_TOKEN_HEADINGS = frozenset({"token", "tokens", "word", "words", "text", "form"})
_TAG_HEADINGS = frozenset(
    {"tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "bio", "iob", "ne"}
)


@dataclass(frozen=True, slots=True)
class Layout:
    """The separator and width of a CoNLL file, and the columns of its token and its tag."""

    separator: str
    """A tab stands for spaces as well, on a line that has no tab."""
    width: int
    token: int
    tag: int
    evident: bool
    """Whether the tags look like tags. Bare type names, with no O among them, could be any words."""


def split_cells(line: str, separator: str) -> list[str]:
    """Split a CoNLL line into its cells."""
    if separator != "\t":
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return [line]
    elif "\t" in line.strip() or line.startswith("\t"):
        cells = [cell for n, cell in enumerate(line.split("\t")) if n == 0 or cell.strip()]
        if '"' in line:
            cells = _unquoted(cells)
    else:
        return line.split()
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def tabbed_cells(line: str) -> list[str]:
    """Split a row at tabs, so that an empty cell keeps its place, and undo what a spreadsheet adds."""
    cells = [cell.strip() for cell in line.strip().split("\t")] if line.strip() else []
    if cells and cells[0].startswith('"'):
        # Every cell is quoted, the empty ones too.
        cells = [cell[1:-1].replace('""', '"') if cell[:1] == cell[-1:] == '"' else cell for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells
    return _unquoted(cells) if '"' in line else cells


def is_heading(cells: Sequence[str]) -> bool:
    """Say whether a row names a token column and a tag column."""
    names = set(map(_heading, cells))
    return bool(names & _TOKEN_HEADINGS and names & _TAG_HEADINGS) and "o" not in names


def find_layout(source: Source) -> Layout | None:
    """Return the layout that the file's first lines suggest, or None if they are not columns."""
    lines = (line for _, line in source.lines() if line.strip() and not DOCUMENT_START.match(line))
    sample = [line for line in islice(lines, _SAMPLE_LINES) if not line.lstrip().startswith("#")]
    layouts = [layout for separator in _SEPARATORS if (layout := _layout(sample, separator))]
    return next((layout for layout in layouts if layout.evident), layouts[0] if layouts else None)


def _layout(sample: list[str], separator: str) -> Layout | None:
    rows = [cells for line in sample if (cells := split_cells(line, separator))]
    heading = list(map(_heading, rows.pop(0))) if rows and is_heading(rows[0]) else []
    if not rows:
        return None
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if width < 2 or count < len(rows) / 2:
        return None
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    if len(heading) == width:
        token = next(n for n, name in enumerate(heading) if name in _TOKEN_HEADINGS)
        tag = max(n for n, name in enumerate(heading) if name in _TAG_HEADINGS)
        return Layout(separator, width, token, tag, _holds_tags(columns[tag]))
    # Columns of numbers before the token count tokens or sentences.
    token = next((n for n in range(width - 2) if not all(map(str.isdigit, columns[n]))), width - 2)
    tagged = [n for n in range(token + 1, width) if _holds_tags(columns[n])]
    if not tagged and width == 2 and _holds_tags(columns[0]) and "O" in columns[0]:
        token, tagged = 1, [0]
    tag = tagged[-1] if tagged else width - 1
    # A list of patients or labels is CSV too, so there only an O is evidence.
    evident = bool(tagged) and (separator == "\t" or "O" in map(str.upper, columns[tag]))
    return Layout(separator, width, token, tag, evident)


def _heading(cell: str) -> str:
    return re.sub(r"[ -]", "_", cell.lower())


def _holds_tags(column: Sequence[str]) -> bool:
    return sum(bool(_TAG.fullmatch(cell)) for cell in column) >= len(column) / 4


def _unquoted(cells: list[str]) -> list[str]:
    """Undo a spreadsheet's quoting, which it applies to every cell or to those with a quote or a comma."""
    quoted = [len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells]
    return [
        cell[1:-1].replace('""', '"') if has and (all(quoted) or re.search(r'""|[,;]', cell[1:-1])) else cell
        for cell, has in zip(cells, quoted, strict=True)
    ]
