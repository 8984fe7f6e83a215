"""FSL with coverage for private training: each window's loss depends on that window alone.

So there are no weights from counts of labels, no means over a batch, and no prototypes from other notes:
PAP's weights are 1, and PRD compares means within one window.
"""

import torch
from torch import Tensor
from torch.nn import functional

from finer_core.learning.batches import Batch
from finer_core.learning.network import NEVER, Network, merge_into_outside
from finer_core.learning.objective import cross_entropy, divergence
from finer_core.learning.teacher import Teacher
from finer_core.text.labels import OUTSIDE
from finer_core.weights.recipe import Recipe


class WindowLoss:
    """The loss for private training, in which a marked token counts `mention_weight` times."""

    def __init__(
        self, student: Network, teacher: Teacher | None, recipe: Recipe, *, mention_weight: float
    ) -> None:
        self._teacher, self._recipe, self._mention_weight = teacher, recipe, mention_weight
        taught = teacher.types if teacher else frozenset()
        self._untaught = student.rows(student.labels, frozenset(student.labels.types) - taught)

    def __call__(self, batch: Batch, logits: Tensor) -> Tensor:
        """Sum the loss over all tokens. Clipping, not a divisor, then evens out long and short units."""
        recipe, marked = self._recipe, batch.annotated
        log_probs = merge_into_outside(logits.log_softmax(1), self._untaught & ~batch.covered)
        annotation = cross_entropy(log_probs, batch.labels) * torch.where(marked, self._mention_weight, 1.0)
        if self._teacher is None:
            return annotation.sum()

        beliefs = self._beliefs(self._teacher, batch)
        labels = torch.where(marked, batch.labels, beliefs.argmax(1))
        unmarked = recipe.kd_weight * divergence(beliefs, log_probs)
        unmarked = unmarked + recipe.pseudo_label_weight * cross_entropy(log_probs, labels)
        targets = torch.where(marked[:, None], functional.one_hot(labels, logits.shape[1]), beliefs)
        prototypes = _prototype_distillation(batch, targets, log_probs, labels)
        return torch.where(marked, annotation, unmarked).sum() + recipe.prd_weight * prototypes

    @torch.no_grad()
    def _beliefs(self, teacher: Teacher, batch: Batch) -> Tensor:
        """Return the teacher's probabilities among O and the types that each token's note does not cover.

        A note that covers all of the teacher's types leaves only O, whatever the teacher says and whatever
        else is in the batch.
        """
        outside = functional.one_hot(torch.full_like(batch.labels, OUTSIDE), batch.covered.shape[1]).float()
        settled = [teacher.types <= example.coverage for example in batch.examples]
        if all(settled):
            return outside
        # On this very batch: the teacher's own batches are padded by other notes.
        taught = teacher.padded_logits(batch, teacher.network.forward(batch).features)
        beliefs = taught.masked_fill(batch.covered, NEVER).softmax(1)
        return torch.where(
            torch.tensor(settled, device=taught.device)[batch.sentence, None], outside, beliefs
        )


def _prototype_distillation(batch: Batch, targets: Tensor, log_probs: Tensor, labels: Tensor) -> Tensor:
    """Sum KL(mean target || mean p) over each window's entity labels, weighted by their tokens."""
    width = log_probs.shape[1]
    cells = batch.sentence * width + labels

    def sums(values: Tensor) -> Tensor:
        empty = values.new_zeros(len(batch.examples) * width, width)
        return empty.index_add(0, cells, values * (labels != OUTSIDE)[:, None])

    return divergence(sums(targets), sums(log_probs.exp()).clamp(min=1e-12).log()).sum()
