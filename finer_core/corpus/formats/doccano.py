"""doccano's JSONL for sequence labelling: spans as [start, end, label], or as objects with start_offset.

It writes a file for each annotator, and each file holds the notes that they never opened too.
"""

from collections.abc import Iterator

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.json_stream import outline, records
from finer_core.corpus.raw_documents import Format, Mention, RawDocument, ReadContext
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

# Releases have differed in both names.
_TEXT_KEYS = ("text", "data")
_SPAN_KEYS = ("entities", "label", "labels", "annotations")


def _recognises(source: Source) -> bool:
    record = outline(source)
    has_text = any(isinstance(record.get(key), str) for key in _TEXT_KEYS)
    return has_text and "spans" not in record and any(isinstance(record.get(key), list) for key in _SPAN_KEYS)


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    for place, record in records(source):
        lists = [value for key in _SPAN_KEYS if isinstance(value := record.get(key), list)]
        if not lists and any(record.get(key) for key in (*_SPAN_KEYS, "spans")):
            raise _not_spans(place)
        text = next((value for key in _TEXT_KEYS if isinstance(value := record.get(key), str)), None)
        if text is None:
            context.report.note(Finding.BLANK_NOTE, place)
            continue
        by_user: dict[str, list[Mention]] = {}
        owner = fields.name(record.get("username")) or source.stem
        for span in next(filter(None, lists), ()):
            user, mention = _mention(span, place)
            by_user.setdefault(user or owner, []).append(mention)
        id, patient = fields.identity(record.get("meta"), record.get("metadata"), record)
        for user, mentions in (by_user or {owner: []}).items():
            yield RawDocument(
                place, text, mentions, id, patient, submitted=False, annotator=user, from_browser=True
            )


def _mention(value: object, place: str) -> tuple[str | None, Mention]:
    """Return who marked the span, if it says, and the span."""
    if isinstance(value, list) and len(value) in (3, 4):
        return None, fields.mention(place, value[2], value[0], value[1], *value[3:])
    if not isinstance(value, dict):
        raise _not_spans(place)
    span = fields.as_fields(value, place, "a span")
    start, end = (span.get(f"{edge}_offset", span.get(edge)) for edge in ("start", "end"))
    label = span.get("label", span.get("type"))
    return fields.name(span.get("user")), fields.mention(place, label, start, end, span.get("text"))


def _not_spans(place: str) -> FinerError:
    return FinerError(
        f'{place}: its labels are not spans such as [0, 4, "NAME"]. Export a sequence labelling project.'
    )


FORMAT = Format("doccano", (), _recognises, _read, versioned=True)
