"""A batch of notes in, a shard out. The same code runs in this process and in Ray's workers."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from finer.backfill.notes import Batch, ErrorCode, Note
from finer_core.errors import FinerError
from finer_core.records import Record
from finer_core.text.decode import Entity
from finer_core.text.offsets import Unit, offsets_in
from finer_core.text.redaction import Style, redact

if TYPE_CHECKING:
    from finer_core.inference.engine import Engine


class TagOptions(Record):
    """What to write for each note, as a TagRequest would ask for it."""

    types: tuple[str, ...] = ()
    min_score: float = 0
    offset_unit: Unit = "code_points"
    redaction: Style | None = None


class Failure(Record):
    """A line of the failures file."""

    id: str | None
    source: str
    error_code: ErrorCode
    error: str


class Shard(Record):
    number: int
    notes_digest: str
    lines: tuple[str, ...]
    entities: int
    failures: tuple[Failure, ...]

    def __repr_args__(self) -> list[tuple[str, int]]:
        return [("number", self.number)]


def tag_batch(engine: "Engine", batch: Batch, wanted: TagOptions) -> Shard:
    """A failure that another try could mend, such as a lack of memory, is raised and not recorded."""
    lines, failures, count = [], [], 0
    least = float(np.float32(wanted.min_score))  # as the API carries it
    for note, entities in _entities(engine, batch.notes):
        if note.error_code:
            failures.append(
                Failure(id=note.id, source=note.source, error_code=note.error_code, error=note.error)
            )
            continue
        kept = [e for e in entities if e.score >= least and (not wanted.types or e.type in wanted.types)]
        lines.append(_line(note, kept, wanted, engine.release.version))
        count += len(kept)
    return Shard(
        number=batch.number,
        notes_digest=batch.digest(),
        lines=tuple(lines),
        entities=count,
        failures=tuple(failures),
    )


def _entities(engine: "Engine", notes: Sequence[Note]) -> Iterator[tuple[Note, list[Entity]]]:
    split = [engine.windower.split(note.text) for note in notes]
    logits = iter(engine.logits([window for windows in split for window in windows]))
    for note, windows in zip(notes, split, strict=True):
        try:
            yield note, engine.entities(windows, list(islice(logits, len(windows))))
        except FinerError as error:
            yield note.failed("model_failed", str(error)), []


def _line(note: Note, entities: list[Entity], wanted: TagOptions, version: str) -> str:
    found = [
        {
            "type": entity.type,
            "start": start,
            "end": end,
            "text": "" if wanted.redaction else note.text[entity.start : entity.end],
            "score": round(float(np.float32(entity.score)), 4),
        }
        for entity, (start, end) in zip(
            entities, offsets_in(note.text, entities, wanted.offset_unit), strict=True
        )
    ]
    record = {"id": note.id, "source": note.source, "model_version": version, "entities": found}
    if wanted.redaction:
        record["redacted_text"] = redact(note.text, entities, wanted.redaction, wanted.offset_unit)
    return json.dumps(record)
