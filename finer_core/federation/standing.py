"""What a poll's verdicts mean for a model: whether the federation builds on it, or goes back."""

from collections.abc import Mapping
from typing import Literal

from finer_core.federation.detector import TaskRules
from finer_core.federation.gate import RUINED, GateRules, is_next_to_nothing
from finer_core.federation.pairing import unpaired
from finer_core.federation.poll import Tally
from finer_core.federation.published import ModelCard
from finer_core.text.scoring import Counts, Scores

Standing = Literal["accepted", "unverified", "outvoted", "suspect", "on_trial", "refused"]
"""A model is good, and may become a teacher, in the first three. It is trained on in all but the last."""

GOOD: tuple[Standing, ...] = ("accepted", "unverified", "outvoted")

_COLLAPSE_LEVEL = 0.001


def weigh(
    tally: Tally, card: ModelCard, rules: TaskRules, *, good: Mapping[str, Counts] | None, refusals: int
) -> Standing:
    """Decide a model's standing from a poll about it.

    `good` holds the summed hold-out counts of the last good model, and is None if there is no such model.
    `refusals` counts the models refused since sites last accepted one.
    """
    # The counts speak for nodes of release 0.1.0, whose gates pass what they cannot judge.
    collapsed = good is not None and _collapsed(Scores(tally.holdout), Scores(good))
    ruined = collapsed or is_next_to_nothing(Scores(tally.holdout).micro, GateRules())
    if not ruined and (tally.rejected == 0 or tally.accepted > tally.rejected):
        return "accepted" if tally.accepted else "unverified"
    persists, alone = refusals >= rules.max_refusals, tally.accepted + tally.rejected <= 1
    if persists and (alone or (tally.rejected == 1 and not ruined)):
        return "suspect" if collapsed else "outvoted"
    if good is None:
        # A first model may only need more rounds, and so gets more of them at each new start.
        if card.task_rounds < rules.max_rounds * (2 + refusals):
            return "on_trial"
        return "outvoted" if alone else "refused"
    # A new type can cost an old one some points, which the task's later rounds win back.
    return "on_trial" if persists and not ruined and card.task_rounds < rules.max_rounds else "refused"


def _collapsed(now: Scores, before: Scores) -> bool:
    shared = now.per_type.keys() & before.per_type.keys()
    return unpaired(now.only(shared).micro, before.only(shared).micro).fell(
        level=_COLLAPSE_LEVEL, share=RUINED
    )
