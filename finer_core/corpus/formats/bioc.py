"""BioC, as XML or JSON: documents of passages or sentences, each with the offset of its text.

The text between them is not in the file, so a line break stands for it.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.bioc_xml import xml_documents
from finer_core.corpus.formats.fields import Fields
from finer_core.corpus.formats.json_stream import JsonStream, outline, records
from finer_core.corpus.formats.pubtator import concept_ids
from finer_core.corpus.formats.xml_parser import root_name
from finer_core.corpus.offsets import align, fits
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError
from finer_core.text.spans import Details

# PubTator 3 wraps its documents under its own name.
_DOCUMENTS = re.compile(r"(?:item\.)? *(?:documents|pubtator3) *\.item", re.IGNORECASE)
_CONCEPT_KEYS = ("identifier", "mesh", "concept_id")


@dataclass(slots=True)
class _Part:
    """A passage or a sentence that has text, and the mentions within it by their offsets from its start."""

    offset: int
    text: str
    mentions: list[Mention] = field(default_factory=list)


def _recognises(source: Source) -> bool:
    if root := root_name(source):
        return root == "collection" and not re.search("<TAGS", source.head())
    record = outline(source)
    if record.keys() & {"spans", "projects"}:
        return False
    signs = record.keys() & {"source", "key", "infons"} or '"passages"' in source.head()
    return "passages" in record or "pubtator3" in record or bool("documents" in record and signs)


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    documents = xml_documents(source) if source.head().startswith("<") else _json_documents(source)
    for place, document in documents:
        text, mentions = _joined(document, place, context)
        yield RawDocument(
            place, text, mentions, *fields.identity(document, document.get("infons")), submitted=False
        )


def _json_documents(source: Source) -> Iterator[tuple[str, Fields]]:
    if "passages" in outline(source):
        yield from records(source)
        return
    stream, number = JsonStream(source), 0
    for prefix, event, _ in stream:
        if _DOCUMENTS.fullmatch(prefix):
            place = f"{stream.place}, document {(number := number + 1)}"
            yield place, stream.record(event, place)


def _joined(document: Fields, place: str, context: ReadContext) -> tuple[str, list[Mention]]:
    """Return the document's text and its mentions. Each part's offsets are checked against its own text."""
    parts: list[_Part] = []
    loose = _mentions(document, place, context)
    for number, passage in enumerate(fields.objects(document, "passages", place), 1):
        here = f"{place}, passage {number}"
        for holder in (passage, *fields.objects(passage, "sentences", here)):
            mentions = _mentions(holder, here, context)
            if _has_text(holder, here) and (holder is passage or not _has_text(passage, here)):
                parts.append(part := _Part(_number(holder, "offset", here), str(holder["text"])))
                part.mentions = [_moved(mention, -part.offset) for mention in mentions]
            else:
                loose += mentions
    if loose and not parts:
        raise FinerError(f"{place}: has annotations but no text. Export the documents with their text.")
    # Some tools get a passage's offset wrong, and count the mentions' over the joined text.
    text = "\n".join(part.text for part in parts)
    as_stated = [*(_moved(mention, part.offset) for part in parts for mention in part.mentions), *loose]
    if all(mention.quote and fits(text, mention) for mention in as_stated) and _each_in_its_part(parts):
        return text, as_stated
    _align(parts, place, context.report)
    starts = list(accumulate((len(part.text) + 1 for part in parts), initial=0))
    marked = [_moved(m, start) for part, start in zip(parts, starts, strict=False) for m in part.mentions]
    order = sorted((part.offset, start) for part, start in zip(parts, starts, strict=False))

    def position(offset: int, within: int) -> int:
        stated, start = order[max(bisect_right(order, within, key=lambda pair: pair[0]) - 1, 0)]
        return start + offset - stated

    marked += [
        replace(m, pieces=tuple((position(a, a), position(b, max(a, b - 1))) for a, b in m.pieces))
        for m in loose
    ]
    return "\n".join(part.text for part in parts), marked


def _each_in_its_part(parts: list[_Part]) -> bool:
    """Say whether the stated offsets would put each mention in its own part of the joined text."""
    starts = accumulate((len(part.text) + 1 for part in parts), initial=0)
    return all(
        start <= part.offset + a <= part.offset + b <= start + len(part.text)
        for part, start in zip(parts, starts, strict=False)
        for mention in part.mentions
        for a, b in mention.pieces
    )


def _align(parts: list[_Part], place: str, report: Report) -> None:
    """Turn each part's offsets, which many tools count in bytes, into code points."""
    repairs = Report()
    for part in parts:
        part.text, aligned = align(RawDocument(place, part.text, part.mentions), repairs)
        part.mentions = list(aligned)
    for finding, count in repairs.findings.items():
        report.note(finding, repairs.first_place[finding], 1 if finding is Finding.OFFSETS else count)


def _has_text(holder: Fields, place: str) -> bool:
    if not isinstance(text := holder.get("text"), str | None):
        raise FinerError(f'{place}: "text" is not a string. Export it as BioC again.')
    return bool(text and text.strip())


def _mentions(holder: Fields, place: str, context: ReadContext) -> list[Mention]:
    mentions = []
    for number, annotation in enumerate(fields.objects(holder, "annotations", place), 1):
        here, quote = f"{place}, annotation {number}", annotation.get("text")
        locations = fields.objects(annotation, "locations", here)
        if not locations and not quote:
            continue  # it is about the whole passage
        extents = [
            (_number(each, "offset", here), _number(each, "length", here)) for each in locations or [{}]
        ]
        infons = fields.as_fields(annotation.get("infons") or {}, here, '"infons"')
        # BC5CDR lists "renal and hepatic failure", and then each of the two.
        if fields.word(infons, "compositerole") == "individualmention":
            context.report.note(Finding.NESTED, here)
            continue
        concepts = next(filter(None, (fields.name(infons.get(key)) for key in _CONCEPT_KEYS)), "")
        mentions.append(
            Mention(
                here,
                _label(infons, context.options.tag_column, here),
                tuple((start, start + length) for start, length in extents),
                quote if quote and isinstance(quote, str) else None,
                Details(codes=concept_ids(concepts)),
            )
        )
    return mentions


def _label(infons: Fields, chosen: str | None, place: str) -> str:
    """Return the infon that the user chose, or else `type`, or else the only one."""
    key = chosen.strip().lower() if chosen else next(iter(infons)) if len(infons) == 1 else "type"
    if (label := fields.name(infons.get(key))) is None:
        raise FinerError(
            f'{place}: has no infon "{chosen or "type"}" for its label. Name the infon that holds the labels '
            "with --tag-column."
        )
    return label


def _number(holder: Fields, key: str, place: str) -> int:
    if (number := fields.whole_number(holder.get(key))) is None:
        raise FinerError(f'{place}: "{key}" is missing or not a whole number. Export it as BioC again.')
    return number


def _moved(mention: Mention, shift: int) -> Mention:
    return replace(mention, pieces=tuple((start + shift, end + shift) for start, end in mention.pieces))


FORMAT = Format("bioc", (".bioc",), _recognises, _read, aliases=("biocxml", "biocjson"))
