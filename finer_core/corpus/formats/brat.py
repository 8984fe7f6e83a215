"""brat stand-off: NAME.txt with its annotations in NAME.ann (https://brat.nlplab.org/standoff.html)."""

import re
from collections.abc import Iterator
from dataclasses import replace

from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError
from finer_core.text.spans import Details

_PIECE = r"[0-9]{1,12}[ \xa0]+[0-9]{1,12}"
_TEXT_BOUND = re.compile(rf"[Tt]\S*\s+(\S+)\s+({_PIECE}(?: *; *{_PIECE})*)(?:\s(.*))?", re.DOTALL)
# Relations, events, attributes, normalisations, equivalences and notes mark no text of their own.
_OTHER = re.compile(r"(?:[REAMN][0-9]\S*|[*#]\S*)(?:\s|$)", re.IGNORECASE)
_SUGGESTED = re.compile(r"#0\s+FinerSuggested", re.IGNORECASE)


def _recognises(source: Source) -> bool:
    return source.suffix == ".ann"


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    note = context.listing.get(source.sibling_key(".txt"))
    if note is None or note is source:
        raise FinerError(
            f"{source.place}: brat needs an .ann file and a .txt file of the same name, side by side. "
            "Add the missing one."
        )
    text, mentions, others = note.text(), list[tuple[str, Mention]](), list[list[str]]()
    # The note holds all that its annotations quote, and so more evidence.
    if note.guess and not note.guess.startswith("utf") and source.encoding != note.guess:
        source.assume(note.guess)
    suggested = False
    for number, padded in source.lines():
        line, place = padded.strip(), f"{source.place} line {number}"
        if match := _TEXT_BOUND.fullmatch(line):
            offsets = [int(offset) for offset in match[2].replace(";", " ").split()]
            pieces = tuple(zip(offsets[::2], offsets[1::2], strict=True))
            mentions.append((line.split(maxsplit=1)[0], Mention(place, match[1], pieces, match[3])))
        elif _OTHER.match(line):
            others.append(line.split(maxsplit=4))
            suggested |= bool(_SUGGESTED.match(line))
        elif line:
            raise FinerError(
                f"{place}: not a brat annotation. A mention is written on one line, as "
                "T1<tab>TYPE START END<tab>its text."
            )
    # brat makes an empty .ann for every note in a collection. --reviewed vouches for a suggested one.
    detailed = _detailed(mentions, others)
    yield RawDocument(source.place, text, detailed, id=source.stem, submitted=suggested, suggested=suggested)


def _detailed(mentions: list[tuple[str, Mention]], others: list[list[str]]) -> list[Mention]:
    """Give each mention the attributes and codes that point at it, or at an event that it triggers."""
    triggers = {id: rest[0].rpartition(":")[2] for id, *rest in others if id[0] in "Ee" and rest}
    attributes, codes = dict[str, list[tuple[str, str]]](), dict[str, list[str]]()
    for id, name, target, *value in (cells for cells in others if len(cells) > 2):
        target = triggers.get(target, target)
        if id[0] in "AaMm":
            attributes.setdefault(target, []).append((name, " ".join(value) or "true"))
        elif id[0] in "Nn" and value:
            codes.setdefault(target, []).append(value[0])
    return [
        replace(mention, details=Details(tuple(attributes.get(id, ())), tuple(codes.get(id, ()))))
        for id, mention in mentions
    ]


FORMAT = Format("brat", (".ann",), _recognises, _read, text_suffix=".txt")
