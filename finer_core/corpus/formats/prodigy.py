"""Prodigy's JSONL, as `db-out` writes it: a record for every answer given, whatever it was."""

from collections.abc import Iterator

from finer_core.corpus.formats import fields
from finer_core.corpus.formats.json_stream import outline, records
from finer_core.corpus.raw_documents import Format, RawDocument, ReadContext
from finer_core.corpus.report import Finding
from finer_core.corpus.sources import Source
from finer_core.errors import FinerError

# In other interfaces, such as ner.teach's, an answer says nothing about the rest of the text.
_MANUAL_VIEWS = frozenset({"", "ner_manual", "spans_manual", "relations", "blocks"})


def _recognises(source: Source) -> bool:
    record = outline(source)
    if record.keys() & {"_input_hash", "_task_hash", "_view_id"}:
        return True
    spans = record.get("spans")
    first = spans[0] if isinstance(spans, list) and spans else None
    return {"answer", "text"} <= record.keys() and (not isinstance(first, dict) or "label" in first)


def _read(source: Source, context: ReadContext) -> Iterator[RawDocument]:
    for place, record in records(source):
        answer, view = fields.word(record, "answer"), fields.word(record, "_view_id")
        if curated := view == "review":
            view = fields.word(record, "view_id")
        spans = fields.objects(record, "spans", place)
        if answer != "accept":
            context.report.note(Finding.REJECTED if answer else Finding.UNSUBMITTED, place)
        # Spans have answers of their own once yes-or-no decisions have been merged.
        elif view not in _MANUAL_VIEWS or any(fields.word(s, "answer") not in ("", "accept") for s in spans):
            context.report.note(Finding.PARTIAL, place)
        elif isinstance(text := record.get("text"), str):
            yield RawDocument(
                place,
                text,
                [fields.mention(place, *map(s.get, ("label", "start", "end", "text"))) for s in spans],
                *fields.identity(record.get("meta"), record),
                annotator=fields.name(record.get("_annotator_id")) or fields.name(record.get("_session_id")),
                curated=curated,
            )
        else:
            raise FinerError(f'{place}: "text" is missing or not a string. Export a dataset of texts.')


FORMAT = Format("prodigy", (), _recognises, _read, versioned=True)
