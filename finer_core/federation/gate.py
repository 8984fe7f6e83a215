"""The rule by which a site decides whether a model may replace the one it serves."""

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, zip_longest
from statistics import NormalDist
from typing import Literal, Protocol

from pydantic import Field

from finer_core.errors import FinerError, MemoryShortage
from finer_core.federation.pairing import Found, Pairing, agree, pair, unpaired
from finer_core.records import Record, added_field
from finer_core.text.scoring import Counts
from finer_core.text.spans import Document

Status = Literal["passed", "failed", "unverified"]
Side = Literal["holdout", "others"]

ALL_TYPES = "all types"
RUINED = 0.5
"""The share of its recall or F1 that a model must lose to count as ruined."""

_NEXT_TO_NOTHING = 5.0  # points of F1
_KEEPS_UP = 0.9
_HARDLY_ANY = 10.0  # points of recall
_OTHER_CHARACTERS = 150_000


class GateRules(Record):
    """The gate's settings: how far a score may fall, and how much it takes to tell."""

    tolerance: float = Field(
        5.0, ge=0, le=100, description="Points of recall or F1 that may be lost. 100 refuses nothing."
    )
    standard_errors: float = Field(
        2.0, ge=0, description="How far beyond chance a fall must be. 2 is a one-sided test at 2.3%."
    )
    min_support: int = Field(20, ge=1, description="Mentions that it takes for a type to count as verified.")

    @property
    def level(self) -> float:
        """The chance with which a test may refuse a model that is no worse."""
        return max(NormalDist().cdf(-self.standard_errors), 1e-300)


class OtherNotes(Record):
    """A model's counts and its bar's on other notes. Unless `annotated`, the bar's entities are the truth."""

    counts: Counts
    best: Counts
    annotated: bool


class TypeCheck(Record):
    """The gate's result for one type, or for all together.

    `counts` and `best` are the model's and its bar's on the hold-out; `best` is None without a bar. `others`
    is set if the hold-out could not tell.
    """

    type: str
    status: Status
    counts: Counts
    best: Counts | None
    others: OtherNotes | None = added_field(None)

    @property
    def is_best(self) -> bool:
        """Whether the model is as good as its bar, on the notes that decided, and so takes its place."""
        if self.others:
            # Without annotations nothing can beat the bar, and a type must not fade away step by step.
            return self.others.counts.f1 >= self.others.best.f1 * (1 if self.others.annotated else _KEEPS_UP)
        return self.best is None or self.counts.f1 >= self.best.f1

    @property
    def speaks_against(self) -> bool:
        """Whether the check failed on evidence that should count for other sites too.

        Where nobody annotated a type, the bar may have been the one that marked too much.
        """
        doubtful = self.others and not self.others.annotated and self.others.counts.recall >= _HARDLY_ANY
        return self.status == "failed" and not doubtful


@dataclass(frozen=True)
class Bar:
    """The best model so far for a type, with its last hold-out counts, for when it can no longer be run."""

    release: str
    counts: Counts


@dataclass(frozen=True)
class Judgement:
    """The checks of each type, and of all together."""

    checks: tuple[TypeCheck, ...]
    overall: TypeCheck
    finds_nothing: bool


class Evidence(Protocol):
    """A site's held-out notes and a sample of its others, with what each model finds in them."""

    def notes(self, side: Side) -> Sequence[Document]:
        """Return the notes of one side."""

    def found(self, release: str, side: Side) -> Found:
        """Return a model's entities in those notes. Raises FinerError if it is gone or damaged."""


def sample_others(notes: Sequence[Document]) -> list[Document]:
    """Draw a bounded sample, the same each time, in which each coverage takes its turn."""
    groups = defaultdict(list)
    for note in random.Random(0).sample(notes, len(notes)):
        groups[note.types].append(note)
    sample: list[Document] = []
    room = _OTHER_CHARACTERS
    for note in filter(None, chain.from_iterable(zip_longest(*groups.values()))):
        if len(note.text) <= room or not sample:
            sample.append(note)
            room -= len(note.text)
    return sample


def judge(
    release: str, types: Collection[str], bars: Mapping[str, Bar], evidence: Evidence, rules: GateRules
) -> Judgement:
    """Compare a model that finds `types` with each type's bar.

    The hold-out decides where it can. Where it cannot, the other notes refuse only a ruined model, since
    both models may have learned them by heart.
    """
    trial = _Trial(release, bars, evidence, rules)
    names = sorted({*types, *bars})
    level = rules.level / max(len(bars), 1)  # Bonferroni: many types give chance many tries
    checks = [trial.check(name, [name], level) for name in names]
    overall = trial.check(ALL_TYPES, sorted(bars) or names, rules.level)
    finds_nothing = overall.status == "unverified" and trial.finds_nothing(names)
    checks = [check if check.type in types else _with(check, "failed") for check in checks]
    if finds_nothing:
        overall = _with(overall, "failed")
    if rules.tolerance == 100:
        *checks, overall = (_with(c, "unverified") if c.status == "failed" else c for c in (*checks, overall))
    return Judgement(tuple(checks), overall, finds_nothing)


def raise_bars(
    bars: Mapping[str, Bar], release: str, types: Collection[str], checks: Iterable[TypeCheck]
) -> dict[str, Bar]:
    """Return the bars after a release has passed: it takes over each of its `types` at which it is best."""
    won = (check for check in checks if check.type in types and (check.is_best or check.type not in bars))
    return {**bars, **{check.type: Bar(release, check.counts) for check in won}}


def is_next_to_nothing(counts: Counts, rules: GateRules) -> bool:
    """Return whether there are enough mentions to show that a model gets hardly any of them right."""
    return counts.support >= rules.min_support and counts.f1 < _NEXT_TO_NOTHING


def is_shown_found(counts: Counts, rules: GateRules) -> bool:
    """Return whether there are enough mentions to show that a model gets more than next to none right."""
    return counts.support >= rules.min_support and counts.f1 >= _NEXT_TO_NOTHING


class _Trial:
    """One model against the bars. The other notes are tagged only if a check needs them."""

    def __init__(self, release: str, bars: Mapping[str, Bar], evidence: Evidence, rules: GateRules) -> None:
        self._release, self._bars, self._evidence, self._rules = release, bars, evidence, rules
        self._pairing = cache(self._pair)

    def check(self, label: str, names: Sequence[str], level: float) -> TypeCheck:
        held = self._total(names, "holdout")
        best = held.before if any(name in self._bars for name in names) else None
        check = TypeCheck(type=label, status="passed", counts=held.now, best=best)
        if held.fell(level=level, points=self._rules.tolerance):
            return _with(check, "failed")
        if self._tells(held, level):
            return check
        other = self._total(names, "others")
        annotated = any(map(self._is_annotated, names))
        others = OtherNotes(counts=other.now, best=other.before, annotated=annotated)
        ruined = other.fell(level=level, points=self._rules.tolerance, share=RUINED)
        status = "failed" if ruined else "passed" if self._tells(other, level) else "unverified"
        return check.model_copy(update={"status": status, "others": others if other.now.support else None})

    def finds_nothing(self, names: Sequence[str]) -> bool:
        sides: tuple[Side, ...] = ("holdout", "others")
        annotated = list(filter(self._is_annotated, names))
        both = self._total(names, "holdout") + self._total(annotated, "others")
        notes = [found for side in sides for found in self._evidence.found(self._release, side)]
        lost_all = both.now.correct == 0 and both.lost > 1
        return lost_all or is_next_to_nothing(both.now, self._rules) or (bool(notes) and not any(notes))

    def _tells(self, pairing: Pairing, level: float) -> bool:
        """Return whether the model finds so much that the loss of it would have failed the test."""
        enough = max(min(-math.log2(level), self._rules.min_support), (1 - RUINED) * pairing.before.correct)
        return pairing.now.correct >= enough and is_shown_found(pairing.now, self._rules)

    def _is_annotated(self, name: str) -> bool:
        return any(name in note.types for note in self._evidence.notes("others"))

    def _total(self, names: Iterable[str], side: Side) -> Pairing:
        return sum((self._pairing(name, side) for name in names), Pairing())

    def _pair(self, name: str, side: Side) -> Pairing:
        notes, now = self._evidence.notes(side), self._evidence.found(self._release, side)
        if bar := self._bars.get(name):
            try:
                before = self._evidence.found(bar.release, side)
            except MemoryShortage:  # judging later is better than a weaker verdict for good
                raise
            except FinerError:
                pass  # the bar's release is gone, and only its counts are left
            else:
                if side == "others" and not self._is_annotated(name):
                    return agree(notes, now, before, name)
                return pair(notes, now, before, name)
        alone = pair(notes, now, [()] * len(notes), name)
        return unpaired(alone.now, bar.counts) if bar and side == "holdout" else alone


def _with(check: TypeCheck, status: Status) -> TypeCheck:
    return check.model_copy(update={"status": status})
