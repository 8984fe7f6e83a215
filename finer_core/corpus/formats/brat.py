"""brat stand-off: NAME.txt with its annotations in NAME.ann (https://brat.nlplab.org/standoff.html)."""

import re
from collections.abc import Iterator

from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

_PIECE = r"[0-9]{1,12}[ \xa0]+[0-9]{1,12}"
_TEXT_BOUND = re.compile(rf"[Tt]\S*\s+(\S+)\s+({_PIECE}(?: *; *{_PIECE})*)(?:\s(.*))?", re.DOTALL)
# Relations, events, attributes, normalisations, equivalences and notes mark no text of their own.
_OTHER = re.compile(r"(?:[REAMN][0-9]\S*|[*#]\S*)(?:\s|$)", re.IGNORECASE)


def _recognises(source: Source) -> bool:
    return source.suffix == ".ann"


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    note = context.listing.get(source.sibling_key(".txt"))
    if note is None or note is source:
        raise FinerError(
            f"{source.place}: brat needs an .ann file and a .txt file of the same name, side by side. "
            "Add the missing one."
        )
    text, mentions = note.text(), []
    # The note holds all that its annotations quote, and so more evidence.
    if note.guess and not note.guess.startswith("utf") and source.encoding != note.guess:
        source.assume(note.guess)
    for number, padded in source.lines():
        line, place = padded.strip(), f"{source.place} line {number}"
        if match := _TEXT_BOUND.fullmatch(line):
            offsets = [int(offset) for offset in match[2].replace(";", " ").split()]
            pieces = tuple(zip(offsets[::2], offsets[1::2], strict=True))
            mentions.append(Mention(place, match[1], pieces, match[3]))
        elif line and not _OTHER.match(line):
            raise FinerError(
                f"{place}: not a brat annotation. A mention is written on one line, as "
                "T1<tab>TYPE START END<tab>its text."
            )
    # brat makes an empty .ann for every note in a collection.
    yield RawDocument(source.place, text, mentions, id=source.stem, submitted=False)


FORMAT = Format("brat", (".ann",), _recognises, _read, text_suffix=".txt")
