"""A private site's update, as a node and the simulator both make it."""

from collections.abc import Collection, Sequence
from typing import Protocol

from finer_core.federation.averaging import encode_update
from finer_core.federation.plan import TrainPlan
from finer_core.federation.quantiser import Vector
from finer_core.federation.site import capped_weight
from finer_core.privacy.accounting import Mechanism
from finer_core.privacy.config import PrivateRecipe
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import Weights
from finer_core.weights.model import Model, grow
from finer_core.weights.recipe import Recipe


class NoisyTrainer(Protocol):
    """What a round needs of private training, stated here so that this package needs no torch."""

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
        """Train `model` for one round, on documents grouped by unit, and return its new tensors."""


def private_update_vector(
    plan: TrainPlan,
    trainer: NoisyTrainer,
    units: Sequence[Sequence[Document]],
    *,
    private: PrivateRecipe,
    mechanism: Mechanism,
    declared: Collection[str],
    parent: Model,
    teacher: Model | None,
    max_weight: int = 0,
) -> Vector:
    """Train with noise and encode the update. Its weight and coverage are declared, not counted."""
    start = grow(parent, plan.new_types)
    trained = trainer.train(
        units,
        model=start,
        teacher=teacher,
        recipe=plan.recipe,
        private=private,
        mechanism=mechanism,
        declared=declared,
    )
    weight = capped_weight(private.weight, plan, max_weight)
    return encode_update(
        start,
        trained,
        weight=weight,
        covers=declared,
        quantiser=plan.quantiser,
        bound=plan.bound,
        head_average=plan.recipe.head_average,
    )
