"""Scores assertion, codes and de-identification against what a corpus says of its spans."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from finer_core.clinical.findings import Assertion, Attributes
from finer_core.text.scoring import Counts
from finer_core.text.spans import NO_DETAILS, Details, Document, Span

_AXES = {"certainty": ("absent", "possible"), "time": ("historical", "hypothetical"), "subject": ("other",)}
_ATTRIBUTES = frozenset((*_AXES, "assertion", "polarity", "negation", "temporality", "experiencer"))
_SPELLINGS = {
    "absent": "neg negated negation negative",
    "possible": "uncertain probable speculation maybe_pos maybe_neg",
    "historical": "history past",
    "hypothetical": "conditional",
    "other": "family associated_with_someone_else",
}
_VALUES = {word: value for value, words in _SPELLINGS.items() for word in (value, *words.split())}

Answered = tuple[Document, Mapping[Span, Attributes]]
"""A note, and the attributes of each of its annotated spans that was found."""


class Share(NamedTuple):
    """How many of some spans came out right."""

    right: int = 0
    spans: int = 0

    @property
    def percent(self) -> float:
        """The share from 0 to 100, or 0 if there are no spans."""
        return 100 * self.right / max(self.spans, 1)


def annotated_values(details: Details) -> set[str]:
    """Return which of absent, possible, historical, hypothetical and other a span's attributes say."""
    words = (
        name if value == "true" else value if name in _ATTRIBUTES else ""
        for name, value in ((name.lower(), value.lower()) for name, value in details.attributes)
    )
    return {_VALUES[word] for word in words if word in _VALUES}


def score_assertions(answered: Iterable[Answered]) -> dict[str, Counts]:
    """Count each value of the axes that the corpus marks anywhere. An unmarked span has none of them."""
    correct, predicted, support = Counter[str](), Counter[str](), Counter[str]()
    marked = set[str]()
    for note, found in answered:
        marked.update(*map(annotated_values, note.details.values()))
        for span, attributes in found.items():
            annotated = annotated_values(note.details.get(span, NO_DETAILS))
            said = {
                value for axis, value in asdict(attributes.assertion or Assertion()).items() if axis in _AXES
            }
            correct.update(said & annotated)
            predicted.update(said)
            support.update(annotated)
    scored = (value for values in _AXES.values() if marked.intersection(values) for value in values)
    return {value: Counts(correct[value], predicted[value], support[value]) for value in scored}


def score_concepts(answered: Iterable[Answered]) -> dict[str, Share]:
    """Return, by type, the share of coded spans whose best concept is one of their codes."""
    return _shares(
        (span.type, any(_bare(best.code) in map(_bare, codes) for best in (attributes.concepts or ())[:1]))
        for note, found in answered
        for span, attributes in found.items()
        if (codes := note.details.get(span, NO_DETAILS).codes)
    )


def _bare(code: str) -> str:
    return code.rpartition(":")[2]  # corpora write MESH:D003920 as often as D003920


@dataclass(frozen=True)
class Hiding:
    """How well redaction hid a corpus's identifiers. `left` has each note's position from 1, and the span."""

    per_type: Mapping[str, Share]
    notes: int
    clean_notes: int
    clean_flagged: int
    left: list[tuple[int, Span]] = field(repr=False)

    @property
    def overall(self) -> Share:
        """The share of all types together."""
        return Share(*map(sum, zip(*self.per_type.values(), strict=True)))

    @property
    def notes_with_any_left(self) -> int:
        """How many notes still show some of an identifier."""
        return len({position for position, _ in self.left})


def score_hiding(masked: Iterable[tuple[Document, str]]) -> Hiding:
    """Score notes beside their masked texts. A span is hidden if none of its letters and digits is left."""
    outcomes, left, notes, flagged = [], [], 0, []
    for position, (note, shown) in enumerate(masked, 1):
        for span in note.spans:
            outcomes.append((span.type, hidden := not any(map(str.isalnum, shown[span.start : span.end]))))
            left += [] if hidden else [(position, span)]
        notes += bool(note.spans)
        flagged += [] if note.spans else [shown != note.text]
    return Hiding(_shares(outcomes), notes, len(flagged), sum(flagged), left)


def _shares(outcomes: Iterable[tuple[str, bool]]) -> dict[str, Share]:
    counts = Counter(outcomes)
    types = sorted({type for type, _ in counts})
    return {type: Share(counts[type, True], counts[type, True] + counts[type, False]) for type in types}
