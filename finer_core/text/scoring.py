"""Exact-span precision, recall and F1, from 0 to 100."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from finer_core.text.spans import Document, Entity, Span


@dataclass(frozen=True, slots=True)
class Counts:
    """The numbers of correct, predicted and annotated spans. A ratio with nothing to divide by is 0."""

    correct: int = 0
    predicted: int = 0
    support: int = 0  # annotated spans

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.correct + other.correct, self.predicted + other.predicted, self.support + other.support
        )

    @property
    def precision(self) -> float:
        """The percentage of predicted spans that are correct."""
        return 100 * self.correct / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        """The percentage of annotated spans that were found."""
        return 100 * self.correct / max(self.support, 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall, from 0 to 100."""
        return 200 * self.correct / max(self.predicted + self.support, 1)

    def figures(self) -> dict[str, float]:
        """Return the support, recall, precision and F1 by name, as the status commands print them."""
        return {"support": self.support, "recall": self.recall, "precision": self.precision, "f1": self.f1}


@dataclass(frozen=True, slots=True)
class Scores:
    """Counts for each type that some document covers, in alphabetical order."""

    per_type: Mapping[str, Counts]

    @property
    def micro(self) -> Counts:
        """The counts of all types added together."""
        return sum(self.per_type.values(), Counts())

    @property
    def micro_f1(self) -> float:
        """F1 over all mentions together, so that common types weigh more."""
        return self.micro.f1

    @property
    def macro_f1(self) -> float:
        """The mean F1 over types, without those that were neither annotated nor predicted."""
        scores = [counts.f1 for counts in self.per_type.values() if counts.support or counts.predicted]
        return sum(scores) / max(len(scores), 1)

    def only(self, types: Collection[str]) -> "Scores":
        """Return the scores of `types` alone, leaving out any that no document covers."""
        return Scores({name: counts for name, counts in self.per_type.items() if name in types})


def score(tagged: Iterable[tuple[Document, Sequence[Entity | Span]]]) -> Scores:
    """Count each document's predictions, but only of the types it covers: nobody looked for the others."""
    covered: set[str] = set()
    correct, predicted, support = Counter[str](), Counter[str](), Counter[str]()
    for document, entities in tagged:
        covered |= document.types
        found = _spans(document, entities)
        correct.update(span.type for span in found.intersection(document.spans))
        predicted.update(span.type for span in found)
        support.update(span.type for span in document.spans if span.type in document.types)
    return Scores({name: Counts(correct[name], predicted[name], support[name]) for name in sorted(covered)})


def missed(document: Document, entities: Sequence[Entity | Span]) -> list[Span]:
    """Return the annotated spans, of covered types, that were not found exactly."""
    found = _spans(document, entities)
    return [span for span in document.spans if span.type in document.types and span not in found]


def _spans(document: Document, entities: Sequence[Entity | Span]) -> set[Span]:
    return {Span(found.start, found.end, found.type) for found in entities if found.type in document.types}
