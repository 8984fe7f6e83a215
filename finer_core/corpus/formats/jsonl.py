"""Canonical JSONL, one document a line, with offsets in code points."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.json_stream import outline, records
from finer_core.corpus.offsets import suspected_counting
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.text.spans import NO_DETAILS, Details, Document, Span

_FIELDS = frozenset({"id", "text", "spans", "types", "patient", "known", "suggested_by"})
_SHAPE = 'Each line must be like {"text": "...", "spans": [{"start": 0, "end": 4, "type": "NAME"}]}.'
# JSON allows these unescaped, but many programs take them for line ends.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def encode_line(document: Document) -> bytes:
    """Encode the document as one line of UTF-8, with its line end."""
    spans = [_written(span, document.details.get(span, NO_DETAILS)) for span in document.spans]
    if suspected_counting(document.text, [Mention("", s.type, ((s.start, s.end),)) for s in document.spans]):
        # Right offsets that happen to look shifted need their text, or reading would refuse them.
        for written, span in zip(spans, document.spans, strict=True):
            written["text"] = document.text[span.start : span.end]
    record: dict[str, object] = {"id": document.id, "text": document.text, "spans": spans}
    record["types"] = sorted(document.types)
    if document.patient is not None:
        record["patient"] = document.patient
    if document.known:
        record["known"] = [known._asdict() for known in document.known]
    line = json.dumps(record, ensure_ascii=False)
    return (line if line.isascii() else line.translate(_LINE_BREAKS)).encode() + b"\n"


def _written(span: Span, details: Details) -> dict[str, object]:
    more: dict[str, object] = {"attributes": dict(details.attributes), "codes": list(details.codes)}
    return {"start": span.start, "end": span.end, "type": span.type} | {k: v for k, v in more.items() if v}


def write_jsonl(path: Path, documents: Iterable[Document]) -> None:
    """Replace `path` with a file of `documents`, which only its owner can read."""
    with atomic_path(path) as partial:
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            file.writelines(map(encode_line, documents))


def _recognises(source: Source) -> bool:
    return bool(outline(source).keys() & {"text", "spans"})


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    for place, record in records(source):
        text, spans, types = record.get("text"), record.get("spans"), record.get("types")
        if not isinstance(text, str):
            raise FinerError(f'{place}: "text" is missing or not a string. {_SHAPE}')
        if not isinstance(spans, list):
            raise FinerError(
                f'{place}: "spans" is missing or not a list (write [] for no mentions). {_SHAPE}'
            )
        if types is not None and not (isinstance(types, list) and all(isinstance(t, str) for t in types)):
            raise FinerError(f'{place}: "types" is not a list of names. Write it like ["NAME", "DATE"].')
        if record.get("answer", "accept") != "accept":
            raise FinerError(f'{place}: its "answer" is not "accept". Export only accepted annotations.')
        context.report.note(Finding.UNKNOWN_FIELD, place, not record.keys() <= _FIELDS)
        yield RawDocument(
            place,
            text,
            [_mention(span, place) for span in spans],
            id=_identifier(record, "id", place),
            patient=_identifier(record, "patient", place),
            labels=None if types is None else frozenset(name.strip() for name in types),
            known=fields.known(record, place) if fields.lists_known(record.get("known")) else (),
            suggested=record.get("suggested_by") is not None,
        )


def _mention(value: object, place: str) -> Mention:
    span = fields.as_fields(value, place, "a span")
    label = span.get("type")
    if not isinstance(label, str):
        raise FinerError(f'{place}: a span\'s "type" is missing or not a string. {_SHAPE}')
    if span.get("label", label) != label:
        raise FinerError(f'{place}: a span has a "label" that differs from its "type". {_SHAPE}')
    mention = fields.mention(place, label, span.get("start"), span.get("end"), span.get("text"))
    return replace(mention, details=_details(span))


def _details(span: fields.Fields) -> Details:
    """Return a span's attributes and codes. Another shape is passed over, as any unknown field is."""
    attributes, codes = span.get("attributes"), span.get("codes")
    pairs = attributes.items() if isinstance(attributes, dict) else ()
    return Details(
        tuple((name, value if isinstance(value, str) else json.dumps(value)) for name, value in pairs),
        tuple(filter(None, map(fields.name, codes))) if isinstance(codes, list) else (),
    )


def _identifier(record: fields.Fields, key: str, place: str) -> str | None:
    value = record.get(key)
    if not isinstance(value, str | None) and fields.whole_number(value) is None:
        raise FinerError(f'{place}: "{key}" is neither a string nor a whole number. Put it in quotes.')
    return fields.name(value)


FORMAT = Format("jsonl", (".jsonl", ".ndjson", ".json"), _recognises, _read)
