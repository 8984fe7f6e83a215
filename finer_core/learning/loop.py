"""The training loop that every method shares."""

import dataclasses
from collections.abc import Sequence

import torch

from finer_core.learning.batches import Batch, Example
from finer_core.learning.network import Network
from finer_core.learning.objective import Objective
from finer_core.weights.recipe import Recipe

_WARM_UP = 0.1
_WEIGHT_DECAY = 0.01
_MOST_NORM = 1.0


def fit(
    student: Network,
    objective: Objective,
    batches: Sequence[Sequence[Example]],
    *,
    recipe: Recipe,
    mask_id: int | None,
    old: int = 0,
) -> None:
    """Train `student` in place with AdamW, whose rate rises over a tenth of the steps and then falls."""
    body, head = list(student.body.values()), list(student.head.values())
    peaks = (recipe.learning_rate * (recipe.x_later_rate if old else 1), recipe.head_learning_rate)
    optimiser = torch.optim.AdamW(
        [{"params": body}, {"params": head}], weight_decay=_WEIGHT_DECAY, fused=True, eps=recipe.x_epsilon
    )
    start = [p.detach().clone() for p in body] if recipe.x_proximal else []
    frozen = student.rows(student.labels, frozenset())
    if recipe.x_freeze_uncovered:
        cov = frozenset().union(*(e.coverage for b in batches for e in b))
        frozen = student.rows(student.labels, frozenset(student.labels.types[max(0, (old - 1) // 2) :]) - cov)
    if recipe.x_freeze_old:
        frozen[1:old] = True
    student.set_dropout(recipe.dropout)
    student.train()
    for step, examples in enumerate(batches):
        for group, peak in zip(optimiser.param_groups, peaks, strict=True):
            group["lr"] = peak * rate_at(step, len(batches), recipe.x_floor)
        if old and step < recipe.x_head_warmup * len(batches):
            optimiser.param_groups[0]["lr"] = 0.0
        batch = student.collate(examples)
        if recipe.word_masking and mask_id is not None:
            batch = _masked(batch, recipe.word_masking, mask_id)
        objective.loss(batch).backward()
        if recipe.x_freeze_uncovered or recipe.x_freeze_old:
            head[0].grad[...] = (head[0].grad.t() * ~frozen).t()
            head[1].grad[...] = (head[1].grad.t() * ~frozen).t()
        if start:
            with torch.no_grad():
                torch._foreach_add_(
                    [p.grad for p in body], torch._foreach_sub(body, start), alpha=recipe.x_proximal
                )
        torch.nn.utils.clip_grad_norm_([*body, *head], _MOST_NORM, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
    student.eval()


def rate_at(step: int, steps: int, floor: float) -> float:
    """The share of the peak learning rate; never zero, so that no step is wasted."""
    rising = max(1, round(_WARM_UP * steps))
    if step < rising:
        return (step + 1) / rising
    return floor + (1 - floor) * (steps - step) / (steps - rising)


def _masked(batch: Batch, share: float, mask_id: int) -> Batch:
    """Hide some pieces, so that the student must also read a word's context. [CLS] always stays."""
    hidden = (torch.rand(batch.input_ids.shape, device=batch.input_ids.device) < share) & batch.present
    hidden[:, 0] = False
    return dataclasses.replace(batch, input_ids=batch.input_ids.masked_fill(hidden, mask_id))
