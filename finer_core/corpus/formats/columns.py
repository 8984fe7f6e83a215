"""Which columns of a token table hold the text, the tags and the sentence. What is not certain is refused."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from finer_core.corpus.formats.column_values import Column, Values, count_values
from finer_core.corpus.formats.tags import OUTSIDE, PREFIXED
from finer_core.corpus.formats.token_table import (
    CONLLU_HEADINGS,
    TAG_HEADING,
    TOKEN_HEADING,
    Table,
    fold_heading,
)
from finer_core.corpus.formats.words import PARTS_OF_SPEECH, are_words, require_words
from finer_core.corpus.raw_documents import ReadOptions
from finer_core.errors import FinerError

_SENTENCE_HEADING = re.compile(
    r"(?:sent|sentence|doc|document)[_#]*|(?:sent|sentence|doc|document|note|text|file|record|report)"
    r"_?(?:id|idx|index|no\.?|nr\.?|num|number|name)"
)
_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Layout:
    """The columns to read, by their position from 0."""

    text: int
    tag: Column
    sentence: tuple[int, ...]
    """Those in which a new value starts a sentence."""


def find_layout(
    table: Table, rows: Iterable[Sequence[str]], options: ReadOptions, place: str
) -> Layout | None:
    """Return the columns to read, or None for CoNLL-U without tags.

    `rows` are all of the file's, since a second column of tags may mark its first token late.
    """
    columns = list(zip(*table.sample, strict=True))
    given = _position(table, options.tag_column)
    text = _text(table, columns, options.text_column, given, place)
    others = [position for position in range(table.width) if position != text]
    values = (len(others) > 1 and count_values(rows, others)) or count_values(table.sample, others)
    if options.tag_column:
        candidates = _chosen(table, values, options.tag_column, place)
    else:
        candidates = _tag_candidates(table, values, text)
    if not candidates:
        return None
    require_words(columns[text], f"{place}: column {text + 1}")
    if len({values[column].marks for column in candidates}) > 1:
        raise _uncertain(
            place, "tag", [column.attribute or str(column.position + 1) for column in candidates]
        )
    tag = candidates[-1]
    # Bare labels before the text could be the text, with an O among its words.
    stated = table.headings or options.text_column or options.tag_column
    if tag.position < text and table.width > 2 and not (stated or values[tag].typed) and values[tag].marks:
        raise _uncertain(place, "text", [str(tag.position + 1), str(text + 1)])
    sentence = (n for n in others if n != tag.position and _names_sentences(table, n, columns[n], text))
    return Layout(text, tag, tuple(sentence))


def _position(table: Table, name: str | None) -> int | None:
    """Return the column that an option names by its heading or its number."""
    names = [*table.headings, *(str(n + 1) for n in range(table.width))]
    return names.index(fold_heading(name)) % table.width if name and fold_heading(name) in names else None


def _text(table: Table, columns: list[tuple[str, ...]], name: str | None, tag: int | None, place: str) -> int:
    """Return the first column of words, unless another is so much more varied that it could be the text."""
    if name:
        if (position := _position(table, name)) is None:
            raise _missing(table, place, "text")
        return position
    free = [n for n in range(table.width) if n != tag]
    among = [n for n in free if table.headings and TOKEN_HEADING.fullmatch(table.headings[n])] or free
    values = count_values(table.sample, among)
    tags = [n for n in among if values[Column(n)].tags]
    # A few words such as I and O look like tags, but the tags are then in a later column.
    possible = [n for n in among if n not in tags or (n == tags[0] and len(tags) > 1)] or among
    words = [n for n in possible if n not in tags and are_words(columns[n])]
    if not words or (tags and tags[0] == possible[0] and words[0] > tags[-1]):
        return next((n for n in possible if not all(map(str.isdigit, columns[n]))), possible[0])
    variety = {n: len(set(columns[n])) for n in words}
    rivals = [n for n in words[1:] if variety[n] > 1.25 * variety[words[0]]]
    if rivals:
        raise _uncertain(place, "text", [str(n + 1) for n in (words[0], *rivals)])
    return words[0]


def _chosen(table: Table, values: dict[Column, Values], name: str, place: str) -> list[Column]:
    """Return the column that --tag-column names, or the attributes in it that hold tags."""
    position = _position(table, name)
    named = [
        column
        for column, held in values.items()
        if column.attribute
        and (
            fold_heading(column.attribute) == fold_heading(name)
            or (column.position == position and _is_tag_attribute(column, held))
        )
    ]
    if not named and (position is None or Column(position) not in values):
        raise _missing(table, place, "tag")
    return named or [Column(position or 0)]


def _tag_candidates(table: Table, values: dict[Column, Values], text: int) -> list[Column]:
    """Return the columns that could hold the tags, by the strongest sign that any shows."""

    def heading(column: Column) -> str:
        return fold_heading(column.attribute) or (table.headings[column.position] if table.headings else "")

    tagged = [c for c, held in values.items() if (_is_tag_attribute(c, held) if c.attribute else held.tags)]
    entities = [column for column in tagged if not values[column].phrases]
    # A heading such as "tag" also stands over parts of speech, in any tag set, of which none is outside.
    named = [
        column
        for column, held in values.items()
        if TAG_HEADING.fullmatch(heading(column))
        and not (held.phrases or (entities and held.parts_of_speech))
        and (
            column in tagged or held.share(OUTSIDE.__contains__) or not any(values[c].marks for c in entities)
        )
    ]
    later = [c for c in values if c.position > text and not c.attribute and heading(c) not in CONLLU_HEADINGS]
    sparse = [column for column in later if values[column].sparse and not named]
    plausible = named or entities
    if typed := [column for column in plausible if values[column].typed]:
        return typed
    if marked := [column for column in plausible if values[column].marks] or plausible[-1:]:
        return sorted({*marked, *sparse})
    if sparse or (table.conllu and not tagged):
        return sparse
    if tagged:  # a chunker's tags, unless NP is the user's own label
        return [*tagged, *(column for column in later if column > tagged[-1])]
    plain = later or [column for column in values if not column.attribute]
    return [column for column in plain if not values[column].parts_of_speech] or plain


def _is_tag_attribute(column: Column, values: Values) -> bool:
    plainly = values.share(lambda value: value == "O" or PREFIXED.fullmatch(value)) >= 0.9
    return plainly or TAG_HEADING.fullmatch(fold_heading(column.attribute)) is not None


def _names_sentences(table: Table, position: int, cells: Sequence[str], text: int) -> bool:
    """Say whether a column is headed as the sentence's, or is all that parts the sentences."""
    repeats = sum(cell in ("", last) for last, cell in pairwise(cells))
    if table.headings and _SENTENCE_HEADING.fullmatch(table.headings[position]):
        return repeats > 0
    leads = position < text and not table.blocks and not any(map(PARTS_OF_SPEECH.fullmatch, cells))
    return leads and 3 * repeats >= len(cells)


def _uncertain(place: str, what: str, names: list[str]) -> FinerError:
    options = " or ".join(f"--{what}-column {name}" for name in names[:_SHOWN])
    held = "tags" if what == "tag" else what
    return FinerError(f"{place}: {len(names)} columns could each hold the {held}. Choose with {options}.")


def _missing(table: Table, place: str, what: str) -> FinerError:
    return FinerError(
        f"{place}: --{what}-column names no column that can be read so. Give a heading, or a number from 1 "
        f"to {table.width}, and another for the text than for the tags."
    )
