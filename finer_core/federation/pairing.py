"""Two models' answers on the same mentions, and the exact test of whether one is worse."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from finer_core.text.scoring import Counts
from finer_core.text.spans import Document, Entity, Span

Found = Sequence[Sequence[Entity | Span]]
"""What a model finds in each of some notes."""


@dataclass(frozen=True, slots=True)
class Pairing:
    """A candidate's counts and a bar's on the same notes, with the cases in which the two differ.

    A phrase that a note repeats is one case, since a model is right or wrong about all its copies together.
    """

    now: Counts = field(default_factory=Counts)
    before: Counts = field(default_factory=Counts)
    lost: int = 0  # mentions that only the bar finds
    gained: int = 0
    added: int = 0  # wrong spans that only the candidate gives
    dropped: int = 0

    def __add__(self, other: "Pairing") -> "Pairing":
        return Pairing(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    def fell(self, *, level: float, points: float = 0, share: float = 0) -> bool:
        """Return whether recall or F1 fell by more than `points` and `share`, and by more than chance.

        Chance is judged by McNemar's exact test, one-sided at `level`.
        """
        return any(
            before - now > max(points, share * before) and sign_test(worse, better) < level
            for now, before, worse, better in (
                (self.now.recall, self.before.recall, self.lost, self.gained),
                (self.now.f1, self.before.f1, self.lost + self.added, self.gained + self.dropped),
            )
        )


def sign_test(worse: int, better: int) -> float:
    """Return the chance of `worse` or more heads in `worse + better` tosses of a fair coin."""
    tosses = worse + better
    scale = math.lgamma(tosses + 1) - tosses * math.log(2)
    ways = (math.lgamma(heads + 1) + math.lgamma(tosses - heads + 1) for heads in range(worse, tosses + 1))
    return math.fsum(math.exp(scale - log) for log in ways)


def pair(notes: Sequence[Document], now: Found, before: Found, name: str) -> Pairing:
    """Compare two models on a type's exact spans, in the notes that cover it."""
    pairings = (
        _pair(note.text, *(_of_type(name, spans) for spans in (note.spans, *found)))
        for note, *found in zip(notes, now, before, strict=True)
        if name in note.types
    )
    return sum(pairings, Pairing())


def agree(notes: Sequence[Document], now: Found, before: Found, name: str) -> Pairing:
    """Compare two models on a type that nobody annotated, by how many of the bar's entities remain.

    An entity remains if one of its type overlaps it. What only the candidate finds counts for nothing.
    """
    total = Pairing()
    for note, new, old in zip(notes, now, before, strict=True):
        right = _of_type(name, old)
        marked = {at for span in _of_type(name, new) for at in range(span.start, span.end)}
        kept = {span for span in right if not marked.isdisjoint(range(span.start, span.end))}
        total += _pair(note.text, right, kept, right)
    return total


def unpaired(now: Counts, before: Counts) -> Pairing:
    """Compare counts whose spans are not at hand, as if the two models erred independently."""
    support = min(now.support, before.support)
    new, old = now.recall / 100, before.recall / 100
    added, dropped = ((c.predicted - c.correct) / max(c.support, 1) for c in (now, before))
    cases = (old * (1 - new), new * (1 - old), added, dropped)
    return Pairing(now, before, *(round(support * share) for share in cases))


def _of_type(name: str, spans: Iterable[Entity | Span]) -> set[Span]:
    return {Span(span.start, span.end, name) for span in spans if span.type == name}


def _pair(text: str, right: set[Span], new: set[Span], old: set[Span]) -> Pairing:
    def cases(these: set[Span], those: set[Span]) -> tuple[int, int]:
        first, second = (Counter(text[s.start : s.end].casefold() for s in spans) for spans in (these, those))
        return len(first - second), len(second - first)

    now, before = (Counts(len(found & right), len(found), len(right)) for found in (new, old))
    return Pairing(now, before, *cases(old & right, new & right), *cases(new - right, old - right))
