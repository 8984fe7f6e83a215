"""Tags a batch of notes into a shard. The same code runs in this process and in Ray's workers."""

import json
from typing import TYPE_CHECKING

import numpy as np

from finer.backfill.notes import Batch, ErrorCode, Note
from finer_core.inference.pipeline import TaggedNote, TagOptions, tag_notes
from finer_core.records import Record

if TYPE_CHECKING:
    from finer_core.inference.engine import Engine


class Failure(Record):
    """A line of the failures file."""

    id: str | None
    source: str
    error_code: ErrorCode
    error: str


class Shard(Record):
    """One batch's output: a JSON line for each tagged note, and the failures. Its repr shows no text."""

    number: int
    notes_digest: str
    lines: tuple[str, ...]
    entities: int
    failures: tuple[Failure, ...]

    def __repr_args__(self) -> list[tuple[str, int]]:
        return [("number", self.number)]


def tag_batch(engine: "Engine", batch: Batch, wanted: TagOptions) -> Shard:
    """Tag a batch into a shard. A failure that a retry could mend, such as a lack of memory, is raised."""
    lines, failures, count = [], [], 0
    for note, tagged in zip(
        batch.notes, tag_notes(engine, [n.text for n in batch.notes], wanted), strict=True
    ):
        if tagged.error:
            note = note.failed("model_failed", tagged.error)
        if note.error_code:
            failures.append(
                Failure(id=note.id, source=note.source, error_code=note.error_code, error=note.error)
            )
        else:
            lines.append(_line(note, tagged, engine.release.version))
            count += len(tagged.entities)
    return Shard(
        number=batch.number,
        notes_digest=batch.digest(),
        lines=tuple(lines),
        entities=count,
        failures=tuple(failures),
    )


def _line(note: Note, tagged: TaggedNote, version: str) -> str:
    found = [e._asdict() | {"score": round(float(np.float32(e.score)), 4)} for e in tagged.entities]
    record = {"id": note.id, "source": note.source, "model_version": version, "entities": found}
    if tagged.redacted_text is not None:
        record["redacted_text"] = tagged.redacted_text
    return json.dumps(record)
