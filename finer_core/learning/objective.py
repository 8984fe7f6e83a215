"""What every method implements, and the loss terms that several share.

Terms select tokens by multiplying with masks, never by indexing with them, which would wait for the GPU.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from finer_core.learning.batches import Batch, Example
from finer_core.learning.network import Network
from finer_core.learning.teacher import Teacher
from finer_core.weights.recipe import Recipe


@dataclass(frozen=True)
class TrainingContext:
    """The networks, examples and recipe of one site's round. The first task has no teacher."""

    student: Network
    teacher: Teacher | None
    examples: Sequence[Example]
    recipe: Recipe


class Objective(ABC):
    """A method's loss, which the loop asks for batch by batch.

    It is made from a `TrainingContext` before the first step, when it may look over all the examples.
    """

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Run the student on `batch` and return the scalar to minimise."""


ObjectiveFactory = Callable[[TrainingContext], Objective]


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or zero if it never is."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def cross_entropy(log_probs: Tensor, labels: Tensor) -> Tensor:
    """Return -log p[label] for each token."""
    return -log_probs.gather(1, labels[:, None])[:, 0]


def divergence(targets: Tensor, log_probs: Tensor) -> Tensor:
    """Return KL(targets || p) by row, over as many labels as `targets` has. p is cut, not renormalised."""
    return (torch.xlogy(targets, targets) - targets * log_probs[:, : targets.shape[1]]).sum(1)
