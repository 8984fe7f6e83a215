"""The shape of a file with a token on each line: its separator, its width and its headings."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from finer_core.corpus.formats.cells import split_cells
from finer_core.corpus.formats.column_values import count_values
from finer_core.corpus.formats.tags import OUTSIDE, PREFIXED, is_tag
from finer_core.corpus.sources import Source
from finer_core.corpus.tables import plain_cell

DOCUMENT_START = re.compile(r'\s*"?-DOCSTART-(?:\s+\(([^()\s]+)\))?', re.IGNORECASE)
TOKEN_HEADING = re.compile(r"tokens?|words?|text|form")
TAG_HEADING = re.compile(r"tags?|labels?|ner?|ner_tags?|bio|iob")
CONLLU_HEADINGS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_SAMPLE_LINES = 1000
_WIDEST = 1000
_MOST_TITLES = 5
_SEPARATORS = ("\t", ",", ";", "|")
_DECLARATION = re.compile(r'\s*"?#\s*global\.columns\s*=([^"]*)', re.IGNORECASE)
_WORD_ID = re.compile(r"[0-9]{1,9}(?:[-.][0-9]{1,9})?")
_LABEL_WORD = re.compile(r"\D+|\d{1,2}")
_JSON = re.compile(r"""(?:[\[{]\s*)+["'][^"'\n]+["']\s*[:,]""")


@dataclass(frozen=True, slots=True)
class Table:
    """A token table, as its first lines show it."""

    separator: str
    """A tab stands for spaces as well, on a line that has no tab."""
    width: int
    header: frozenset[tuple[str, ...]] = frozenset()
    """The heading row, and any titles above it."""
    headings: tuple[str, ...] = ()
    """One for each column, folded, or none."""
    sample: Sequence[Sequence[str]] = field(default=(), repr=False)
    numbered: bool = False
    """Whether the first column numbers the words as CoNLL-U's does."""
    conllu: bool = False
    blocks: bool = False
    """Whether blank lines part the rows."""

    def cells(self, line: str) -> list[str]:
        """Split a line, into `width` cells if it is a row."""
        cells = split_cells(line, self.separator)
        if len(cells) == self.width or not cells:
            return cells
        if self.separator == "\t" and len(words := line.split()) == self.width:
            return words
        if self.separator == "\t" and "\t" not in line.strip():
            # A label may have spaces in it, where its tag ends the line.
            first, *rest = cells[self.width - 1 :] or [""]
            if PREFIXED.fullmatch(first) and all(map(_goes_on_a_label, rest)):
                return [*cells[: self.width - 1], " ".join([first, *rest])]
        elif self.headings and self.separator in line and not line.startswith("#"):
            # Under headings, a cell may be empty.
            if self.separator == "\t":
                cells = [plain_cell(cell) for cell in line.rstrip().split("\t")]
            return cells + [""] * (self.width - len(cells)) if self.header else cells
        return cells

    @property
    def from_label_studio(self) -> bool:
        """Whether the rows have the two fillers that Label Studio's export puts after each token."""
        return self.width == 4 and _has_fillers(self.sample)

    @property
    def evident(self) -> bool:
        """Whether the file is plainly tokens and tags. A list of patients or labels is a table too."""
        return self.conllu or any(
            values.tags
            and (
                self.headings
                or (column.position and (self.separator == "\t" or values.counts.keys() & {"O", "o"}))
                or (self.width == 2 and "O" in values.counts)
            )
            for column, values in count_values(self.sample, range(self.width)).items()
            if self.numbered or not column.attribute
        )


def fold_heading(cell: str) -> str:
    """Spell a heading in lower case, with _ between its words."""
    return re.sub(r"[ -]", "_", cell.strip().lower())


def is_json(source: Source) -> bool:
    """Say whether the file starts as JSON does. Its commas would pass for separators."""
    return _JSON.match(source.head()) is not None


def find_table(source: Source, named: Collection[str] = ()) -> Table | None:
    """Return the shape of the file's first lines, or None if they are not columns.

    A first row with one of the headings that the user has `named` is a heading row.
    """
    start = list(islice((line for _, line in source.lines()), 4 * _SAMPLE_LINES))
    declared = next((match[1].split() for line in start if (match := _DECLARATION.match(line))), [])
    filled = [line for line in start if line.strip() and not DOCUMENT_START.match(line)][:_SAMPLE_LINES]
    lines = [line for line in filled if not line.lstrip().startswith("#")] or filled
    tabbed = any("\t" in line.strip() for line in lines)
    # Spaces are tried last, since they may only pad another separator.
    separators = _SEPARATORS if tabbed else (*_SEPARATORS[1:], "\t")
    tables = [table for each in separators if (table := _table(lines, each, declared, named))]
    if not tables:
        return None
    table = max(tables, key=lambda table: (table.evident, len(table.sample)))
    shape = "".join("x" if split_cells(line, table.separator) else " " for line in start)
    return replace(table, blocks=" " in shape.strip())


def _table(lines: list[str], separator: str, declared: list[str], named: Collection[str]) -> Table | None:
    rows = [(line, cells) for line in lines if (cells := split_cells(line, separator))]
    count = _header_rows([cells for _, cells in rows], named)
    header, rows = rows[:count], rows[count:]
    if not rows:
        return None
    spaced = separator == "\t" and not any("\t" in line.strip() for line, _ in rows)
    width = _width([cells for _, cells in rows], spaced=spaced)
    names = header[-1][1] if header else declared
    if not names and separator == "\t" and _is_conllu([line for line, _ in rows]):
        names = list(CONLLU_HEADINGS)
        width = len(names)
    elif header and separator in header[-1][0] and not spaced:
        width = max(width, len(names))
    if not 2 <= width <= _WIDEST:
        return None
    headings = tuple(map(fold_heading, names)) if len(names) == width else ()
    table = Table(separator, width, frozenset(tuple(cells) for _, cells in header), headings)
    sample = [cells for line, _ in rows if len(cells := table.cells(line)) == width]
    if len(sample) < len(rows) / 2:
        return None
    ids = [cells[0] for cells in sample]
    numbered = width > 2 and all(map(_WORD_ID.fullmatch, ids)) and 2 * sum(map(str.isdigit, ids)) > len(ids)
    return replace(table, sample=sample, numbered=numbered, conllu=bool(headings) and not header)


def _width(rows: list[list[str]], *, spaced: bool) -> int:
    """Return the commonest width. Where spaces part the columns, only a row without a label shows it."""
    unlabelled = [cells for cells in rows if spaced and cells[-1] in OUTSIDE]
    if spaced and not unlabelled and _has_fillers(rows):
        return 4
    return Counter(map(len, unlabelled or rows)).most_common(1)[0][0]


def _header_rows(rows: list[list[str]], named: Collection[str]) -> int:
    """Count the rows down to the heading row, if there is one. No title above it has a tag."""
    for n, cells in enumerate(rows[:-1][: _MOST_TITLES + 1]):
        if _is_heading(cells, rows[n + 1 :] if n == 0 else [], named):
            return n + 1
        if any(is_tag(cell) or cell in OUTSIDE for cell in cells):
            break
    return 0


def _is_heading(cells: list[str], rows: list[list[str]], named: Collection[str]) -> bool:
    names = list(map(fold_heading, cells))
    token = any(map(TOKEN_HEADING.fullmatch, names))
    if token and any(map(TAG_HEADING.fullmatch, names)):
        return "o" not in names
    if any(is_tag(cell) or cell in OUTSIDE for cell in cells):
        return False
    return any(name in named for name in names) or (
        token and any(cell.startswith(("B-", "I-")) for row in rows for cell in row[1:])
    )


def _goes_on_a_label(word: str) -> bool:
    return word not in ("O", "_") and not PREFIXED.fullmatch(word) and _LABEL_WORD.fullmatch(word) is not None


def _has_fillers(rows: Sequence[Sequence[str]]) -> bool:
    return all(tuple(cells[1:3]) == ("-X-", "_") for cells in rows)


def _is_conllu(lines: list[str]) -> bool:
    """Say whether the lines have CoNLL-U's ten columns, of which only the first is a counter."""
    split = (line.strip().split("\t" if "\t" in line else None) for line in lines)
    rows = [[cell.strip('" ') for cell in cells] for cells in split if len(cells) == len(CONLLU_HEADINGS)]
    return (
        2 * len(rows) > len(lines)
        and all(_WORD_ID.fullmatch(cells[0]) for cells in rows)
        and any("_" in cells for cells in rows)
        and not all(cells[1].isdigit() for cells in rows)
    )
