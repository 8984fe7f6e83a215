"""Trains one model on one machine, as a task of a federation with a single site."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from finer.alone.notes import Notes
from finer.alone.trained import Trained
from finer_core.learning.batches import Batch, step_size
from finer_core.learning.fsl import Fsl
from finer_core.learning.objective import TrainingContext
from finer_core.learning.trainer import LocalTrainer
from finer_core.weights.model import with_types
from finer_core.weights.recipe import Recipe


def train(
    start: Trained,
    notes: Notes,
    recipe: Recipe,
    *,
    rounds: int,
    device: str,
    on_step: Callable[[str, int | None], None],
    on_round: Callable[[int, float], None],
) -> Trained:
    """Add the notes' new types to `start` and train it. If it has types already, it is its own teacher.

    `on_step` gets a stage's name and its number of steps, and `on_round` a round's number and mean loss.
    """
    teacher = start.model if start.model.labels.types else None
    model = with_types(start.model, notes.types)
    losses: list[Tensor] = []

    class Watched(Fsl):
        def __init__(self, context: TrainingContext) -> None:
            super().__init__(context)
            size = step_size(context.examples, recipe)
            self._steps = -(-len(context.examples) // size) * recipe.epochs * rounds

        def loss(self, batch: Batch) -> Tensor:
            on_step("Training", self._steps)
            losses.append((loss := super().loss(batch)).detach())
            return loss

    trainer = LocalTrainer(start.base, device=device, objective=Watched)
    for number in range(1, rounds + 1):
        tensors = trainer.train(notes.training, model=model, teacher=teacher, recipe=recipe, seed=number)
        model = replace(model, tensors=tensors, folded=frozenset(), windows=recipe.windows)
        on_round(number, float(sum(losses)) / max(len(losses), 1))
        losses.clear()
    return replace(start, model=model)
