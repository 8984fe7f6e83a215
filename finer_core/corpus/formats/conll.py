"""CoNLL and CoNLL-U (https://universaldependencies.org/format.html): a token a line, in columns.

A blank line ends a sentence. Without -DOCSTART- lines each sentence is a document.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from finer_core.corpus.formats.columns import Layout, find_layout
from finer_core.corpus.formats.tagged_text import TaggedText
from finer_core.corpus.formats.tags import OUTSIDE, Tag, TagSet, could_be_tag
from finer_core.corpus.formats.token_table import DOCUMENT_START, Table, find_table, fold_heading, is_json
from finer_core.corpus.raw_documents import Format, RawDocument, ReadContext
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_NEW_DOCUMENT = re.compile(r'\s*"?#\s*newdoc\b(?:\s+id\s*=([^"]*))?')
_FIRST_WORD = re.compile(r"[01](?![0-9])")
_RANGE = re.compile(r"[0-9]{1,9}-([0-9]{1,9})")


class _Token(NamedTuple):
    text: str
    tag: str
    gap: str


class _DocumentStart(NamedTuple):
    id: str | None


_Row = _Token | _DocumentStart | None
"""None ends a sentence."""


def _recognises(source: Source) -> bool:
    return not is_json(source) and (table := find_table(source)) is not None and table.evident


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    options, report = context.options, context.report
    if is_json(source):
        raise FinerError(f"{source.place}: JSON, not CoNLL. Name its own format with --format.")
    named = [fold_heading(name) for name in (options.text_column, options.tag_column) if name]
    if (table := find_table(source, [name for name in named if not name.isdigit()])) is None:
        for number, line in source.lines():
            if line.strip() and not (DOCUMENT_START.match(line) or line.lstrip().startswith("#")):
                raise FinerError(
                    f"{source.place} line {number}: the lines from here have no columns in common. Give "
                    "every token its own line with a tag, and separate the columns by tabs."
                )
        return
    if (layout := find_layout(table, _plain_rows(source, table), options, source.place)) is None:
        report.note(Finding.UNTAGGED_FILE, source.place)
        return
    meanings, has_documents = _survey(source, table, layout, context)
    document = TaggedText(report)
    for number, row in _rows(source, table, layout):
        if isinstance(row, _Token):
            document.add(row.text, meanings[row.tag], f"{source.place} line {number}")
            document.gap = row.gap
        elif row is None and has_documents:
            document.end_sentence()
        else:
            yield from document.finished()
            document = TaggedText(report, id=row.id if row else None)
    yield from document.finished()


def _survey(
    source: Source, table: Table, layout: Layout, context: ReadContext
) -> tuple[dict[str, Tag], bool]:
    """Return each tag's meaning, and whether documents are marked. Both take the whole file to tell."""
    tags = TagSet(context.options.tag_names)
    starts = ids = blocks = 0
    last: _Row = None
    for number, row in _rows(source, table, layout):
        if isinstance(row, _Token):
            tags.add(row.tag, f"{source.place} line {number}")
            blocks += not isinstance(last, _Token)
        elif row is not None:
            starts, ids = starts + 1, ids + (row.id is not None)
        last = row
    doubtful = not (ids or table.conllu) and 0 < starts < blocks
    # Label Studio opens its export with one -DOCSTART-, and writes a block for each note.
    if doubtful and table.from_label_studio and starts == 1:
        return tags.meanings(), False
    context.report.note(
        Finding.JOINED_BLOCKS, source.place, doubtful and (starts == 1 or table.from_label_studio)
    )
    return tags.meanings(), starts > 0


def _plain_rows(source: Source, table: Table) -> Iterator[Sequence[str]]:
    """Yield the lines that are rows whichever column holds the tags."""
    for _, line in source.lines():
        if not (line.lstrip().startswith("#") or DOCUMENT_START.match(line)):
            cells = table.cells(line)
            if len(cells) == table.width and tuple(cells) not in table.header:
                yield cells


def _rows(source: Source, table: Table, layout: Layout) -> Iterator[tuple[int, _Row]]:
    # With its tags among the attributes, a file is CoNLL-U to the letter, and says how its text was spaced.
    exact = bool(layout.tag.attribute)
    sentence: dict[int, str] = {}
    covered, ended = 0, False
    for number, line in source.lines():
        if marker := DOCUMENT_START.match(line) or (exact and _NEW_DOCUMENT.match(line)):
            yield number, _DocumentStart((marker[1] or "").strip() or None)
            continue
        if not (cells := table.cells(line)):
            ended = True
            continue
        if _is_comment(line, cells, table, layout) or tuple(cells) in table.header:
            continue
        if len(cells) != table.width:
            raise FinerError(
                f"{source.place} line {number}: {len(cells)} column(s) where {table.width} were expected. "
                "Give every token its own line with a tag, and separate the columns by tabs."
            )
        changed = {n: cells[n] for n in layout.sentence if cells[n] not in ("", sentence.get(n))}
        if changed or (ended and not _continues(cells, table, layout)):
            sentence, covered = sentence | changed, 0
            yield number, None
        ended = False
        tag = layout.tag.value(cells)
        if table.numbered and not cells[0].isdecimal():
            # A row such as 4-5 repeats the words below it, and one such as 4.1 is a word left unsaid.
            if span := _RANGE.fullmatch(cells[0]):
                covered = 0 if tag in OUTSIDE else int(span[1])
            if tag in OUTSIDE and (span or "." in cells[0]):
                continue
        elif covered and len(cells[0]) < 10 and int(cells[0]) <= covered:
            continue
        if cells[layout.text]:
            glued = exact and "SpaceAfter=No" in cells[layout.tag.position]
            yield number, _Token(cells[layout.text], tag, "" if glued else " ")


def _continues(cells: list[str], table: Table, layout: Layout) -> bool:
    """Say whether a row shows that it starts no sentence, so that a blank line above it is a slip."""
    if layout.tag.attribute and table.conllu:
        return _FIRST_WORD.match(cells[0]) is None
    return any(
        table.headings and table.headings[n].startswith("sent") and not cells[n] for n in layout.sentence
    )


def _is_comment(line: str, cells: list[str], table: Table, layout: Layout) -> bool:
    """`#` is also a token, so a line is a comment only if it cannot be a row."""
    if table.numbered:
        return cells[0].lstrip('"').startswith("#")
    if not line.lstrip().startswith("#"):
        return False
    spaced = table.separator == "\t" and "\t" not in line
    return len(cells) != table.width or (spaced and not could_be_tag(layout.tag.value(cells)))


FORMAT = Format(
    "conll",
    (".conll", ".bio", ".iob", ".iob2", ".tsv"),
    _recognises,
    _read,
    aliases=("conllu", "conllup", "conlluplus"),
)
