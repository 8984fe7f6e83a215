"""What is said of an entity beside its span, and its form in JSON."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Source = Literal["known", "pattern", "term", "model"]


class Find(NamedTuple):
    """A span, and what found it."""

    start: int
    end: int
    type: str
    score: float = 1.0
    source: Source = "pattern"


class Cue(NamedTuple):
    """Where the words are that gave an entity its assertion."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Assertion:
    """Whether a mention holds, when, and of whom."""

    certainty: str = "present"  # or absent, possible
    time: str = "current"  # or historical, hypothetical
    subject: str = "patient"  # or other
    cues: tuple[Cue, ...] = ()


@dataclass(frozen=True, slots=True)
class Concept:
    """A code from a site's vocabulary. `omop_id` is 0 where the vocabulary gives none."""

    system: str
    code: str
    display: str
    score: float
    omop_id: int = 0


@dataclass(frozen=True)
class Attributes:
    """An entity's clinical attributes. None stands for one that was not asked for."""

    source: str | None = None
    assertion: Assertion | None = None
    section: str | None = None
    concepts: tuple[Concept, ...] | None = None
    redacted_start: int | None = None
    redacted_end: int | None = None

    def record(self) -> dict[str, object]:
        """Return the keys that these add to an entity in JSON."""
        record: dict[str, object] = {"source": self.source}
        if said := self.assertion:
            cues = [cue._asdict() for cue in said.cues]
            axes = {"certainty": said.certainty, "time": said.time, "subject": said.subject}
            record |= {"assertion": axes | {"cues": cues}, "section": self.section}
        if self.concepts is not None:
            record["concepts"] = [
                {"system": c.system, "code": c.code, "display": c.display, "score": round(c.score, 4)}
                | ({"omop_id": c.omop_id} if c.omop_id else {})
                for c in self.concepts
            ]
        if self.redacted_start is not None:
            record |= {"redacted_start": self.redacted_start, "redacted_end": self.redacted_end}
        return record
