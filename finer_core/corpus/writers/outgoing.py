"""A note on its way to an annotation tool."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from finer_core.text.spans import Document, Entity, Span

OutputFormat = Literal["label-studio", "brat", "jsonl"]


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A document to write. With `suggested_by`, a model's version, its spans are that model's `entities`."""

    document: Document
    suggested_by: str | None = None
    entities: Sequence[Entity] = field(default=(), repr=False)

    @property
    def id(self) -> str:
        """The document's id, or the hash of its text that a reader would give it."""
        return self.document.id or hashlib.sha256(self.document.text.encode()).hexdigest()[:24]


def suggested(note: Document, found: Iterable[Entity], types: frozenset[str], model_version: str) -> Outgoing:
    """Return `note` with the entities of `types` that a model found, in place of any spans of its own."""
    entities = [entity for entity in found if entity.type in types]
    spans = tuple(Span(entity.start, entity.end, entity.type) for entity in entities)
    return Outgoing(Document(note.id, note.text, spans, types, note.patient), model_version, entities)
