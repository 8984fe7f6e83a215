"""Canonical JSONL, one document a line, with offsets in code points."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from finer_core.corpus.drafts import Draft, Format, Mention
from finer_core.corpus.offsets import suspected_counting
from finer_core.corpus.report import Finding, Report
from finer_core.corpus.sources import Listing, Source
from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.text.spans import Document

_FIELDS = frozenset({"id", "text", "spans", "types", "patient"})
_SHAPE = 'Each line must be like {"text": "...", "spans": [{"start": 0, "end": 4, "type": "NAME"}]}.'
# JSON allows these unescaped, but many programs take them for line ends.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def encode_line(document: Document) -> bytes:
    """The document as one line of UTF-8, with its line end."""
    spans = [{"start": span.start, "end": span.end, "type": span.type} for span in document.spans]
    if suspected_counting(document.text, [Mention("", s.type, ((s.start, s.end),)) for s in document.spans]):
        # Right offsets that happen to look shifted need their text, or reading would refuse them.
        for fields, span in zip(spans, document.spans, strict=True):
            fields["text"] = document.text[span.start : span.end]
    record = {
        "id": document.id,
        "text": document.text,
        "spans": spans,
        "types": sorted(document.types),
    }
    if document.patient is not None:
        record["patient"] = document.patient
    line = json.dumps(record, ensure_ascii=False)
    return (line if line.isascii() else line.translate(_LINE_BREAKS)).encode() + b"\n"


def write_jsonl(path: Path, documents: Iterable[Document]) -> None:
    """Replace `path` with a file of `documents`, which only its owner can read."""
    with atomic_path(path) as partial:
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            file.writelines(map(encode_line, documents))


def _recognises(source: Source) -> bool:
    first = next((line.strip() for _, line in source.lines() if line.strip()), "")
    return first.startswith("{") and '"text"' in first.lower()


def _read(source: Source, listing: Listing, report: Report) -> Iterator[Draft]:
    for number, line in source.lines():
        if not line.strip():
            continue
        place = f"{source.place} line {number}"
        record = _fields(_parse(line, place), place, "the line")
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
        report.note(Finding.UNKNOWN_FIELD, place, not record.keys() <= _FIELDS)
        yield Draft(
            place,
            text,
            [_mention(span, place) for span in spans],
            id=_identifier(record, "id", place),
            patient=_identifier(record, "patient", place),
            labels=None if types is None else frozenset(name.strip() for name in types),
        )


def _parse(line: str, place: str) -> object:
    try:
        return json.loads(line.strip(), strict=False)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}; a document may not run over several lines"
    except (RecursionError, ValueError):
        cause = "nested too deeply, or holds a number too long to read"
    raise FinerError(f"{place}: {cause}. {_SHAPE}")


def _fields(value: object, place: str, what: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise FinerError(f"{place}: {what} is not a JSON object. {_SHAPE}")
    return {key.strip().lower(): item for key, item in value.items()}


def _mention(value: object, place: str) -> Mention:
    span = _fields(value, place, "a span")
    label, quote = span.get("type"), span.get("text")
    if not isinstance(label, str):
        raise FinerError(f'{place}: a span\'s "type" is missing or not a string. {_SHAPE}')
    if span.get("label", label) != label:
        raise FinerError(f'{place}: a span has a "label" that differs from its "type". {_SHAPE}')
    start, end = _whole_number(span.get("start")), _whole_number(span.get("end"))
    if start is None or end is None:
        raise FinerError(f'{place}: a span\'s "start" or "end" is missing or not a whole number. {_SHAPE}')
    return Mention(place, label.strip(), ((start, end),), quote if isinstance(quote, str) else None)


def _whole_number(value: object) -> int | None:
    """Data frames write 12 as 12.0, and some exporters as "12"."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 16:
        return int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value if type(value) is int else None


def _identifier(record: dict[str, object], key: str, place: str) -> str | None:
    value = record.get(key)
    if value is None or isinstance(value, str):
        return (value or "").strip() or None
    if (number := _whole_number(value)) is None:
        raise FinerError(f'{place}: "{key}" is neither a string nor a whole number. Put it in quotes.')
    return str(number)


FORMAT = Format("jsonl", (".jsonl", ".ndjson", ".json"), _recognises, _read)
