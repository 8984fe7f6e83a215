"""PubTator: ID|t|title and ID|a|abstract, then a line for each mention or relation.

Offsets run over the passages, with one character between each two.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from finer_core import limits
from finer_core.corpus.formats.cells import tabbed_cells
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError
from finer_core.text.spans import Details

_PASSAGE = re.compile(r'\s*("?)([^|\s"]+)\|([a-z])\|(.*)', re.IGNORECASE | re.DOTALL)
_TITLE = re.compile(r'\s*"?[^|\s"]+\|t\|', re.IGNORECASE)
_OFFSET = re.compile(r"[0-9]{1,12}")
_NO_CONCEPT = ("", "-", "-1")


@dataclass(slots=True)
class _Article:
    place: str
    id: str
    passages: list[str] = field(default_factory=list)
    length: int = 0
    mentions: list[Mention] = field(default_factory=list)

    def raw(self) -> RawDocument:
        return RawDocument(self.place, "\n".join(self.passages), self.mentions, self.id, submitted=False)


def concept_ids(written: str) -> tuple[str, ...]:
    """Return the ids of a mention's concepts, as PubTator lists them."""
    ids = (id.strip() for id in re.split(r"[|+;,]", written))
    return tuple(id for id in ids if id not in _NO_CONCEPT)


def _recognises(source: Source) -> bool:
    lines = (line for line in source.head().splitlines() if line.strip() and not line.startswith("#"))
    return bool(_TITLE.match(next(lines, "")))


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    article = None
    for number, line in source.lines():
        place = f"{source.place} line {number}"
        if passage := _PASSAGE.match(line):
            quote, id, kind, text = passage.groups()
            if article is None or kind in "tT" or id != article.id:
                if article:
                    yield article.raw()
                article = _Article(place, id)
            # A spreadsheet pads a line with tabs, and may quote it.
            text = text.rstrip("\t")
            article.passages.append(text.removesuffix('"').replace('""', '"') if quote else text)
            article.length += len(article.passages[-1])
            if article.length > limits.NOTE_CHARACTERS:
                break
        elif (cells := tabbed_cells(line)) and not cells[0].startswith("#"):
            if article is None or cells[0] != article.id or len(cells) < 4:
                raise _not_a_row(place)
            if all(map(_OFFSET.fullmatch, cells[1:3])) and len(cells) > 4:
                pieces = ((int(cells[1]), int(cells[2])),)
                details = Details(codes=concept_ids("".join(cells[5:6])))
                article.mentions.append(Mention(place, cells[4], pieces, cells[3], details))
            # A relation has its name where a mention has its start.
            elif not cells[1][:1].isalpha():
                raise _not_a_row(place)
    if article:
        yield article.raw()


def _not_a_row(place: str) -> FinerError:
    return FinerError(
        f"{place}: not a PubTator line of the article above it. After ID|t|title and ID|a|abstract, write "
        "each mention as ID, start, end, text and type, separated by tabs."
    )


FORMAT = Format("pubtator", (".pubtator",), _recognises, _read)
