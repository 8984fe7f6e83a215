"""JSON: one object a line, or an array or a run of objects over many lines."""

import json
from collections.abc import Iterator
from itertools import islice

from finer.backfill.notes import Columns, Note, make_note, unreadable
from finer.backfill.readers import fhir
from finer_core.corpus.formats import fields
from finer_core.corpus.formats.json_stream import records
from finer_core.corpus.offsets import align
from finer_core.corpus.raw_documents import RawDocument
from finer_core.corpus.report import Report
from finer_core.corpus.sources import Source
from finer_core.decoding import BOM
from finer_core.errors import FinerError
from finer_core.limits import LABEL_CHARACTERS

_SAMPLE_LINES = 3


def read(source: Source, name: str, columns: Columns) -> Iterator[Note]:
    """Yield a note for each record of a JSON file."""
    seen = has_text = has_id = has_patient = False
    for place, record in _lines(source) if _is_line_based(source) else records(source):
        seen, place = True, name + place.removeprefix(source.place)
        if record is None:
            yield unreadable(place, "not a JSON object on one line.")
            continue
        text, id = columns.find(names := list(record))
        values, patient = list(record.values()), columns.find_patient(names)
        known = None if (at := columns.find_known(names)) is None else values[at]
        if fhir.is_resource(record) and (text is None or not isinstance(values[text], str)):
            has_text = has_id = has_patient = True
            yield from (columns.with_known(note, known) for note in fhir.notes_of(record, place))
            continue
        has_patient = has_patient or patient is not None
        has_text, has_id = has_text or text is not None, has_id or id is not None
        given = (None if at is None else values[at] for at in (id, text, patient))
        note = columns.with_known(make_note(place, next(given), next(given), patient=next(given)), known)
        yield _with_spans(note, record) if columns.spans and not note.error_code else note
    if seen and not has_text:
        raise columns.no_text(source.place)
    if seen and columns.id and not has_id:
        raise columns.no_id(source.place)
    if seen and columns.patient and not has_patient:
        raise columns.no_patient(source.place)


def _with_spans(note: Note, record: dict[str, object]) -> Note:
    """Return a note with its record's own spans, or as failed unless they all fit its text."""
    if not isinstance(record.get("spans"), list):
        return note.failed(
            "unreadable", 'it has no list of "spans". `finer data convert` writes such records.'
        )
    try:
        listed = fields.objects(record, "spans", "")
        marked = [fields.mention("", *map(span.get, ("type", "start", "end", "text"))) for span in listed]
        _, mentions = align(RawDocument("", note.text, marked), Report())
    except FinerError as error:
        return note.failed("unreadable", str(error).removeprefix(": "))
    shift = len(note.text) - len(note.text.lstrip(BOM))
    spans = {(start + shift, end + shift, m.label) for m in mentions for start, end in m.pieces}
    if not all(
        start < end and 0 < len(name) <= LABEL_CHARACTERS and name.isprintable() for start, end, name in spans
    ):
        return note.failed("unreadable", "a span is empty, or its type is no name. Correct it.")
    return note.model_copy(update={"spans": tuple(sorted(spans))})


def _is_line_based(source: Source) -> bool:
    """Only then can reading go on after a broken record."""
    filled = (line for _, line in source.lines() if line.strip())
    return not source.head().startswith("[") and any(
        line.startswith("{") and _parse(line) is not None for line in islice(filled, _SAMPLE_LINES)
    )


def _lines(source: Source) -> Iterator[tuple[str, dict[str, object] | None]]:
    return ((f"{source.place} line {n}", _parse(line)) for n, line in source.lines() if line.strip())


def _parse(line: str) -> dict[str, object] | None:
    try:
        value = json.loads(line.strip(), strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
