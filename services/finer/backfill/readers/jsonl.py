"""JSON: one object a line, or an array or a run of objects over many lines."""

import json
from collections.abc import Iterator
from itertools import islice

from finer.backfill.notes import Columns, Note, make_note, unreadable
from finer_core.corpus.formats.json_stream import records
from finer_core.corpus.sources import Source

_SAMPLE_LINES = 3


def read(source: Source, name: str, columns: Columns) -> Iterator[Note]:
    """Yield a note for each record of a JSON file."""
    seen = has_text = has_id = False
    for place, record in _lines(source) if _is_line_based(source) else records(source):
        seen, place = True, name + place.removeprefix(source.place)
        if record is None:
            yield unreadable(place, "not a JSON object on one line.")
            continue
        values = list(record.values())
        text, id = columns.find(list(record))
        has_text, has_id = has_text or text is not None, has_id or id is not None
        yield make_note(place, None if id is None else values[id], None if text is None else values[text])
    if seen and not has_text:
        raise columns.no_text(source.place)
    if seen and columns.id and not has_id:
        raise columns.no_id(source.place)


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
