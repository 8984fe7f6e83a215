"""The training loop that every method shares."""

from collections.abc import Sequence

import torch

from finer_core.learning.batches import Example
from finer_core.learning.network import Network
from finer_core.learning.objective import Objective
from finer_core.weights.recipe import Recipe

_WARM_UP = 0.1
_WEIGHT_DECAY = 0.01
_MOST_NORM = 1.0


def fit(student: Network, objective: Objective, batches: Sequence[Sequence[Example]], recipe: Recipe) -> None:
    """Train `student` in place with AdamW, whose rate rises over a tenth of the steps and then falls."""
    body, head = list(student.body.values()), list(student.head.values())
    peaks = (recipe.learning_rate, recipe.head_learning_rate)
    groups: list[dict[str, object]] = [{"params": body}, {"params": head, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=True)
    student.set_dropout(recipe.dropout)
    student.train()
    for step, examples in enumerate(batches):
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * _rate_at(step, len(batches))
        objective.loss(student.collate(examples)).backward()
        torch.nn.utils.clip_grad_norm_([*body, *head], _MOST_NORM, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
    student.eval()


def _rate_at(step: int, steps: int) -> float:
    """Return the share of the peak learning rate; never zero, so that no step is wasted."""
    rising = max(1, round(_WARM_UP * steps))
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
