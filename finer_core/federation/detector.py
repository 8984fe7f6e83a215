"""The task transfer detector: from a poll's total, whether to open a task, go on with one, or rest."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from finer_core.federation.poll import Tally
from finer_core.federation.published import Cause, ModelCard
from finer_core.records import Record


class TaskRules(Record):
    """The task transfer detector's settings: how long a task lasts, and when changed text opens one."""

    min_rounds: int = Field(3, ge=1, description="Rounds that a task gets before another may open.")
    max_rounds: int = Field(8, ge=1, description="Rounds after which a task closes.")
    entropy_quorum: float = Field(
        0.5, gt=0, le=1, description="Share of polled sites that must report a change of text to open a task."
    )
    max_refusals: int = Field(
        3, ge=1, description="Refused models in a row, after which a lone site is outvoted."
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_rounds > self.max_rounds:
            raise ValueError("min_rounds is above max_rounds")
        return self


@dataclass(frozen=True)
class Decision:
    """What the detector decided: to open a task (given a `cause`), go on with the current one, or rest."""

    train: bool
    cause: Cause | None = None
    new_types: tuple[str, ...] = ()


def decide(tally: Tally, latest: ModelCard, rules: TaskRules, *, min_sites_per_type: int) -> Decision:
    """Decide from a poll's totals whether to open a task, go on with the current one, or rest.

    Once a task has had its `min_rounds`, new types open the next, or else changed text. New examples open one
    only when no task is running.
    """
    started = latest.task.number > 0
    if started and latest.task_rounds < rules.min_rounds:
        return Decision(train=True)
    wanted = [name for name, votes in tally.type_votes.items() if votes >= min_sites_per_type]
    if new_types := tuple(name for name in wanted if name not in latest.types):
        return Decision(train=True, cause="types", new_types=new_types)
    if not latest.types:
        return Decision(train=False)
    if tally.entropy_votes >= math.ceil(rules.entropy_quorum * tally.sites):
        return Decision(train=True, cause="entropy")
    if started and latest.task_rounds < rules.max_rounds:
        return Decision(train=True)
    # A closed task is never reopened: more examples of the known types get a task and a teacher of their own.
    return Decision(train=True, cause="examples") if tally.with_new_examples else Decision(train=False)
