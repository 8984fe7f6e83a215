"""Annotated text. Offsets are code points, half-open."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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


class Details(NamedTuple):
    """What a corpus says of a span beside its type: attributes by name, and its concepts' codes."""

    attributes: tuple[tuple[str, str], ...] = ()
    codes: tuple[str, ...] = ()


class Known(NamedTuple):
    """A name or number that the record system has for a note's patient."""

    type: str
    text: str

    def __repr__(self) -> str:
        return "Known()"


NO_DETAILS = Details()


@dataclass(frozen=True, slots=True)
class Document:
    """A note with its spans, which are sorted and do not overlap.

    `types` is the coverage: the types that were looked for in this note. Unmarked text is none of those, and
    may be any other. Whatever can identify a patient is kept out of the repr. `details` and `known` serve
    evaluation only, and a node does not store them.
    """

    id: str = field(repr=False)
    text: str = field(repr=False)
    spans: tuple[Span, ...]
    types: frozenset[str]
    patient: str | None = field(default=None, repr=False)
    details: Mapping[Span, Details] = field(default_factory=dict, repr=False, compare=False)
    known: tuple[Known, ...] = field(default=(), repr=False, compare=False)

    def annotated_for(self, types: frozenset[str]) -> "Document":
        """Return the same note as if only `types` had been looked for."""
        spans = tuple(span for span in self.spans if span.type in types)
        return replace(self, spans=spans, types=self.types & types)
