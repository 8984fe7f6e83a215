"""The review stage of Xia et al. 2022, "Learn and Review", https://aclanthology.org/2022.findings-acl.179

Distillation keeps only the old types that occur in the new text. Generated sentences supply the rest.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from finer_core.learning.batches import Batch, Example, sorted_batches
from finer_core.learning.network import Network
from finer_core.learning.objective import Objective, divergence
from finer_core.learning.teacher import Teacher


class Review(Objective):
    """The review's objective: `learn` on real batches, and fixed targets on generated ones.

    Make it once `student` has learned, since the targets are taken from it then.
    """

    def __init__(
        self, learn: Objective, student: Network, teacher: Teacher, generated: Sequence[Example]
    ) -> None:
        self._learn, self._student = learn, student
        self._targets: dict[Example, Tensor] = {}
        with torch.no_grad():
            for examples in sorted_batches(generated):
                targets = review_targets(
                    student.forward(student.collate(examples)).logits.softmax(1),
                    teacher.logits(teacher.features(examples)).softmax(1),
                )
                parts = targets.split([len(example.positions) for example in examples])
                self._targets.update(zip(examples, parts, strict=True))

    def loss(self, batch: Batch) -> Tensor:
        """Return the KL divergence from a generated batch's targets, or `learn`'s loss on a real batch."""
        if batch.examples[0] not in self._targets:
            return self._learn.loss(batch)
        targets = torch.cat([self._targets[example] for example in batch.examples])
        return divergence(targets, self._student.forward(batch).logits.log_softmax(1)).mean()


def review_targets(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the student's probabilities for the new labels, with the rest shared as the teacher's are."""
    new = student[:, teacher.shape[1] :]
    return torch.cat([teacher * (1 - new.sum(1, keepdim=True)).clamp(min=0), new], 1)
