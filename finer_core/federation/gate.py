"""The rule by which a site decides whether a model may replace the one it serves."""

import math
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from finer_core.records import Record
from finer_core.text.scoring import Counts

Status = Literal["passed", "failed", "unverified"]


class GateRules(Record):
    """The gate's settings: how far a type's score may fall, and how many mentions it takes to tell."""

    tolerance: float = Field(
        5.0, ge=0, le=100, description="Points of recall or F1 that a type may lie below its best release."
    )
    standard_errors: float = Field(
        2.0, ge=0, description="A fall within this many standard errors of the hold-out passes too."
    )
    min_support: int = Field(20, ge=1, description="Hold-out mentions below which a type is unverified.")


class TypeCheck(Record):
    """The gate's result for one type. `best` is None if no promoted release has a score for it."""

    type: str
    status: Status
    counts: Counts
    best: Counts | None


def check_types(
    candidate: Mapping[str, Counts], best: Mapping[str, Counts], rules: GateRules
) -> tuple[TypeCheck, ...]:
    """Judge each type of `candidate` against the `best` promoted release for it, on the same hold-out."""
    return tuple(
        TypeCheck(
            type=name, status=_status(counts, best.get(name), rules), counts=counts, best=best.get(name)
        )
        for name, counts in sorted(candidate.items())
    )


def _status(counts: Counts, best: Counts | None, rules: GateRules) -> Status:
    if counts.support < rules.min_support:
        return "unverified"
    if best is None:
        return "passed"
    for now, before in ((counts.recall, best.recall), (counts.f1, best.f1)):
        # The best release is partly luck, so a fixed tolerance alone would stall a small hold-out for good.
        middle = (now + before) / 2
        error = math.sqrt(middle * (100 - middle) / counts.support)
        if before - now > max(rules.tolerance, rules.standard_errors * error):
            return "failed"
    return "passed"
