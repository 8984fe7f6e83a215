"""Differentially private training. Abadi et al. 2016, https://arxiv.org/abs/1607.00133"""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from finer_core.learning.batches import Example, make_examples
from finer_core.learning.hardware import Hardware, explaining_shortage
from finer_core.learning.network import Network
from finer_core.learning.randomness import gaussian, poisson_sample
from finer_core.learning.teacher import Teacher
from finer_core.learning.unit_gradients import UnitGradients
from finer_core.learning.window_loss import WindowLoss
from finer_core.privacy.accounting import Mechanism
from finer_core.privacy.config import PrivateRecipe
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint, Weights
from finer_core.weights.model import LORA_DOWN, LORA_UP, Model
from finer_core.weights.recipe import Recipe

# An encoder's own weights take steps this much smaller than adapters do.
_WHOLE_WEIGHTS_RATE = 0.1


class PrivateTrainer:
    """Trains a site's model by DP-SGD, with Adam.

    It charges nothing: the caller accounts for `mechanism` before the result leaves. Not thread-safe.
    """

    def __init__(
        self,
        base: BaseCheckpoint,
        *,
        device: str = "auto",
        network: type[Network] = Network,
        head_only: bool = False,
    ) -> None:
        """Choose the device.

        `head_only` is for comparisons: in a sum, an untouched encoder would hide no other site's.
        """
        self._base, self._build, self._head_only = base, network, head_only
        # Never bfloat16, whose rounding would let a unit's gradient feel the shape of its batch.
        self.hardware = Hardware(Hardware.choose(device, width=base.hidden_size).device)
        self.windower = base.windower
        self._student: Network | None = None

    @explaining_shortage()
    def train(
        self,
        units: Sequence[Sequence[Document]],
        *,
        model: Model,
        teacher: Model | None,
        recipe: Recipe,
        private: PrivateRecipe,
        mechanism: Mechanism,
        declared: Collection[str] | None = None,
    ) -> Weights:
        """Train `model` for one round, on documents grouped by unit, and return its new tensors.

        Of `recipe`, only the windows, the weights of the loss terms and `freeze_uncovered` are read. The last
        holds still the head rows of types that the site has not `declared`, where a step is mostly noise.
        """
        windows = [make_examples(unit, self.windower(recipe.windows), model.labels) for unit in units]
        gradients = self.gradients(model, teacher=teacher, recipe=recipe, private=private)
        student = gradients.student
        groups = [
            {"params": [parameter], "lr": _rate(name, private)}
            for name, parameter in (student.body | student.head).items()
            if parameter.requires_grad
        ]
        optimiser = torch.optim.Adam(groups, fused=True)
        sizes = [parameter.numel() for parameter in gradients.parameters]
        free = declared if recipe.freeze_uncovered and declared is not None else model.labels.types
        held = student.rows(student.labels, frozenset(model.labels.types).difference(free))
        for _ in range(mechanism.steps):
            noisy = noisy_sum(gradients, windows, clip=private.clip, mechanism=mechanism)
            # Adam undoes any constant divisor, so none needs the number of units.
            for parameter, part in zip(
                gradients.parameters, (noisy / private.clip).float().split(sizes), strict=True
            ):
                parameter.grad = part.view_as(parameter)
                if any(parameter is head for head in student.head.values()):
                    parameter.grad[held] = 0
            optimiser.step()
        optimiser.zero_grad()
        return student.tensors()

    def gradients(
        self, model: Model, *, teacher: Model | None, recipe: Recipe, private: PrivateRecipe
    ) -> UnitGradients:
        """Load the student and any teacher, and return what computes their loss's gradient by unit."""
        student = self.network(model)
        for parameter in student.body.values():
            parameter.requires_grad_(not self._head_only)
        frozen = None
        if teacher:
            frozen = Teacher(self._build(self._base, teacher, self.hardware), teacher, cache_bytes=0)
        return UnitGradients(
            student, WindowLoss(student, frozen, recipe, mention_weight=private.mention_weight)
        )

    def network(self, model: Model) -> Network:
        """Return the one student network, loaded with `model`. It is rebuilt only if `model` does not fit."""
        if self._student is not None and self._student.fits(model):
            self._student.load(model)
        else:
            self._student = self._build(self._base, model, self.hardware)
        return self._student


def noisy_sum(
    gradients: UnitGradients, units: Sequence[Sequence[Example]], *, clip: float, mechanism: Mechanism
) -> Tensor:
    """Sample units, sum their clipped gradients and add Gaussian noise, for one step.

    This is all that training sees of the notes. An empty sample gets the same noise.
    """
    sample = [units[n] for n in poisson_sample(len(units), rate=mechanism.sampling_rate)]
    total = gradients.clipped_sum(sample, clip=clip)
    return total.add_(gaussian(len(total), deviation=mechanism.noise * clip, device=total.device))


def _rate(name: str, private: PrivateRecipe) -> float:
    if name.startswith("classifier."):
        return private.head_learning_rate
    return private.learning_rate * (1 if name.endswith((LORA_DOWN, LORA_UP)) else _WHOLE_WEIGHTS_RATE)
