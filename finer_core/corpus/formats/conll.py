"""CoNLL columns: a token a line, and a blank line after each sentence.

Tags may be IO, IOB1, BIO, BIOES or BILOU. A document's text is its tokens joined by spaces, a sentence to a
line. Without -DOCSTART- lines each sentence is a document.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from finer_core import limits
from finer_core.corpus.formats.columns import DOCUMENT_START, Layout, find_layout, is_heading, split_cells
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_OUTSIDE = frozenset({"O", "o", "_", "-"})
_UNNAMED = "ENTITY"
# BILOU's L and U, and BMES's M, under their BIOES names.
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_SCHEMES = (
    re.compile(r"(?P<role>[BIMELSU])(?:[-_](?P<label>.+))?", re.IGNORECASE),
    re.compile(r"(?P<label>.+)-(?P<role>[BIMELSU])"),
)


@dataclass(frozen=True, slots=True)
class _DocumentStart:
    id: str | None


_Row = tuple[str, str] | _DocumentStart | None
"""A token with its tag, the start of a document, or None for the end of a sentence."""


@dataclass(slots=True)
class _Builder:
    """A document in the making."""

    id: str | None = None
    place: str = ""
    parts: list[str] = field(default_factory=list)
    length: int = 0
    mentions: list[Mention] = field(default_factory=list)
    open: bool = False
    gap: str = ""

    def add(self, token: str, role: str, label: str, place: str, report: Report) -> None:
        self.place = self.place or place
        self.parts += (self.gap, token)
        start = self.length + len(self.gap)
        self.length, self.gap = start + len(token), " "
        if self.length > limits.NOTE_CHARACTERS:
            raise FinerError(
                f"{self.place}: a document of more than {limits.NOTE_CHARACTERS:,} characters starts here. "
                "Put a -DOCSTART- line before every note, or before none."
            )
        if role in ("I", "E", "IO") and self.open and self.mentions[-1].label.lower() == label.lower():
            last = self.mentions[-1]
            self.mentions[-1] = Mention(last.place, last.label, ((last.pieces[0][0], self.length),))
        elif role != "O":
            report.note(Finding.STRAY_INSIDE, place, role in ("I", "E"))
            self.mentions.append(Mention(place, label, ((start, self.length),)))
        self.open = role in ("B", "I", "IO")

    def end_sentence(self) -> None:
        self.open, self.gap = False, "\n" if self.parts else ""

    def finished(self) -> Iterator[RawDocument]:
        if self.parts:
            yield RawDocument(self.place, "".join(self.parts), self.mentions, id=self.id)


def _recognises(source: Source) -> bool:
    layout = find_layout(source)
    return layout is not None and layout.evident


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    layout = find_layout(source) or Layout("\t", width=2, token=0, tag=1, evident=False)
    meanings, has_documents = _survey(source, layout)
    document = _Builder()
    for number, row in _rows(source, layout):
        if isinstance(row, tuple):
            document.add(row[0], *meanings[row[1]], f"{source.place} line {number}", context.report)
        elif row is None and has_documents:
            document.end_sentence()
        else:
            yield from document.finished()
            document = _Builder(id=row.id if row else None)
    yield from document.finished()


def _rows(source: Source, layout: Layout) -> Iterator[tuple[int, _Row]]:
    first = True
    for number, line in source.lines():
        if marker := DOCUMENT_START.match(line):
            yield number, _DocumentStart(marker[1])
            continue
        cells = split_cells(line, layout.separator)
        if len(cells) != layout.width and layout.separator == "\t":
            cells = _respaced(line, cells, layout)
        if not cells:
            yield number, None
        elif _is_comment(line, cells, layout) or (first and is_heading(cells)):
            continue
        elif len(cells) != layout.width:
            raise FinerError(
                f"{source.place} line {number}: {len(cells)} column(s) where {layout.width} were expected. "
                "Give every token its own line with a tag, and separate the columns by tabs."
            )
        elif cells[layout.token]:
            first = False
            yield number, (cells[layout.token], cells[layout.tag])


def _respaced(line: str, cells: list[str], layout: Layout) -> list[str]:
    """Split again an indented row, or one whose columns are parted by tabs and spaces both."""
    words = line.split()
    return words if len(words) == layout.width else cells


def _is_comment(line: str, cells: list[str], layout: Layout) -> bool:
    """`#` is also a token, so a line is a comment only if it cannot be a row."""
    if not line.lstrip().startswith("#"):
        return False
    if len(cells) != layout.width:
        return True
    tag = cells[layout.tag]
    spaced = layout.separator == "\t" and "\t" not in line
    return spaced and not (tag in _OUTSIDE or tag.isupper() or any(s.fullmatch(tag) for s in _SCHEMES))


def _survey(source: Source, layout: Layout) -> tuple[dict[str, tuple[str, str]], bool]:
    """Each tag's role and label, and whether documents are marked. Both take the whole file to tell."""
    first_lines: dict[str, int] = {}
    has_documents = False
    for number, row in _rows(source, layout):
        has_documents |= isinstance(row, _DocumentStart)
        if isinstance(row, tuple) and row[1] not in _OUTSIDE:
            first_lines.setdefault(row[1], number)
            if row[1].isdigit() or len(first_lines) > 4 * limits.LABELS:
                raise FinerError(
                    f"{source.place} line {number}: column {layout.tag + 1} does not hold a tag such as O "
                    "(the letter) or B-NAME. Put the tags, by name, in the last column."
                )
    return dict.fromkeys(_OUTSIDE, ("O", "")) | _meanings(first_lines, source), has_documents


def _meanings(first_lines: dict[str, int], source: Source) -> dict[str, tuple[str, str]]:
    for scheme in _SCHEMES:
        parsed = {
            tag: (_ROLES[match["role"].upper()], (match["label"] or _UNNAMED).strip())
            for tag in first_lines
            if (match := scheme.fullmatch(tag))
        }
        bare = [line for tag, line in first_lines.items() if tag not in parsed]
        if not bare:
            return parsed
        # Among bare names, E-MAIL is a name too; but B- and I- mean that the others lost their prefix.
        if any(role in ("B", "I") for role, _ in parsed.values()):
            raise FinerError(
                f"{source.place} line {bare[0]}: this tag has no B- or I- prefix, while others have one. "
                "Give a prefix to every tag but O, or to none."
            )
    return {tag: ("IO", tag) for tag in first_lines}


FORMAT = Format("conll", (".conll", ".bio", ".iob", ".iob2", ".tsv"), _recognises, _read)
