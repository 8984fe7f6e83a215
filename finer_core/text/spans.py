"""Annotated text. Offsets are code points, half-open."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, slots=True, order=True)
class Span:
    """A stretch of a note with a type, from `start` up to but not including `end`."""

    start: int
    end: int
    type: str


class Entity(NamedTuple):
    """A span that a model found. `score` is the type's mean probability over the entity's words."""

    start: int
    end: int
    type: str
    score: float


@dataclass(frozen=True, slots=True)
class Document:
    """A note with its spans, which are sorted and do not overlap.

    `types` is the coverage: the types that were looked for in this note. Unmarked text is none of those, and
    may be any other. Whatever can identify a patient is kept out of the repr.
    """

    id: str = field(repr=False)
    text: str = field(repr=False)
    spans: tuple[Span, ...]
    types: frozenset[str]
    patient: str | None = field(default=None, repr=False)

    def annotated_for(self, types: frozenset[str]) -> "Document":
        """Return the same note as if only `types` had been looked for."""
        spans = tuple(span for span in self.spans if span.type in types)
        return Document(self.id, self.text, spans, self.types & types, self.patient)
