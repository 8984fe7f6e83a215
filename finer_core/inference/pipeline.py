"""The one path from a note's text to its finished entities: split, run, decode, filter, offsets, redact.

The tagger runs the model itself, between `split_notes` and `finish_notes`, so that requests share batches.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from finer_core.errors import FinerError
from finer_core.records import Record
from finer_core.text.decode import Logits
from finer_core.text.offsets import Unit, offsets_in
from finer_core.text.redaction import Style, redact
from finer_core.text.spans import Entity
from finer_core.text.windows import Window

if TYPE_CHECKING:
    from finer_core.inference.engine import Engine

_TEXTS_AT_ONCE = 256


class TagOptions(Record):
    """Which entities a caller wants, and in what form. No `types` means all of them."""

    types: tuple[str, ...] = ()
    min_score: float = 0
    offset_unit: Unit = "code_points"
    redaction: Style | None = None


class TaggedEntity(NamedTuple):
    """An entity as a caller gets it: offsets in the caller's unit, and no text under redaction."""

    type: str
    start: int
    end: int
    text: str
    score: float


@dataclass(frozen=True, repr=False)
class TaggedNote:
    """One note's answer, or the `error` that took its place. `found` is the model's, before any filter."""

    found: Sequence[Entity] = ()
    entities: Sequence[TaggedEntity] = ()
    redacted_text: str | None = None
    error: str = ""


def tag_notes(engine: "Engine", texts: Sequence[str], options: TagOptions) -> Iterator[TaggedNote]:
    """Run the whole pipeline on notes that fit in memory together."""
    notes = split_notes(engine, texts)
    return finish_notes(engine, texts, notes, engine.logits([*chain.from_iterable(notes)]), options)


def find_entities(engine: "Engine", texts: Sequence[str]) -> list[Sequence[Entity]]:
    """Return the model's own entities in any number of notes, for scoring. Raises if it fails on one."""
    found = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        for note in tag_notes(engine, texts[start : start + _TEXTS_AT_ONCE], TagOptions()):
            if note.error:
                raise FinerError(note.error)
            found.append(note.found)
    return found


def split_notes(engine: "Engine", texts: Iterable[str]) -> list[list[Window]]:
    """Cut each note into the windows that the model reads."""
    return [engine.windower.split(text) for text in texts]


def finish_notes(
    engine: "Engine",
    texts: Iterable[str],
    notes: Iterable[Sequence[Window]],
    logits: Iterable[Logits | None],
    options: TagOptions,
) -> Iterator[TaggedNote]:
    """Turn the logits of all windows, in order, into each note's answer. None marks a window that failed."""
    remaining = iter(logits)
    for text, windows in zip(texts, notes, strict=True):
        rows = [row for row in islice(remaining, len(windows)) if row is not None]
        try:
            if len(rows) < len(windows):
                raise FinerError("the model failed on this note. Try again, and see the server's log.")
            yield finish(text, engine.entities(windows, rows), options)
        except FinerError as error:
            yield TaggedNote(error=str(error))


def finish(text: str, found: Sequence[Entity], options: TagOptions) -> TaggedNote:
    """Filter a note's entities, give their offsets in the caller's unit, and redact those that are kept."""
    style, unit = options.redaction, options.offset_unit
    least = float(np.float32(options.min_score))  # as the API carries it, so that every caller gets the same
    kept = [e for e in found if e.score >= least and (not options.types or e.type in options.types)]
    entities = [
        TaggedEntity(entity.type, start, end, "" if style else text[entity.start : entity.end], entity.score)
        for entity, (start, end) in zip(kept, offsets_in(text, kept, unit), strict=True)
    ]
    return TaggedNote(found, entities, redact(text, kept, style, unit) if style else None)
