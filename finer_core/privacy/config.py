"""What differential privacy promises, and the public constants of the training that keeps the promise."""

from typing import Literal, NamedTuple

from pydantic import Field

from finer_core.limits import MAX_COUNT
from finer_core.records import Record

Unit = Literal["patient", "document"]

MIN_EPSILON, MAX_EPSILON = 0.1, 100.0
MIN_DELTA, MAX_DELTA, DEFAULT_DELTA = 1e-12, 1e-3, 1e-6


class Budget(Record):
    """The (epsilon, delta) bound for adding or removing one unit at one site, over all rounds and tasks."""

    epsilon: float = Field(ge=MIN_EPSILON, le=MAX_EPSILON)
    delta: float = Field(default=DEFAULT_DELTA, ge=MIN_DELTA, le=MAX_DELTA)
    unit: Unit = "patient"

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:g}, delta {self.delta:g}, per {self.unit}"


def stricter(first: Budget | None, second: Budget | None) -> Budget | None:
    """Return the loosest budget that is within both. None means no differential privacy."""
    if first is None or second is None:
        return first or second
    return Budget(
        epsilon=min(first.epsilon, second.epsilon),
        delta=min(first.delta, second.delta),
        unit="patient" if "patient" in (first.unit, second.unit) else "document",
    )


class PrivateRecipe(Record):
    """A site's own settings for private training. None comes from the aggregator or from the notes."""

    rounds: int = Field(default=8, ge=1, le=1000, description="Rounds over which a unit's budget is spread.")
    steps: int = Field(default=4, ge=1, le=1000, description="Noisy steps in one round.")
    sampling_rate: float = Field(default=0.125, ge=1e-4, le=1, description="A unit's chance to be in a step.")
    clip: float = Field(default=1.0, ge=1e-3, le=1e3, description="Largest norm of one unit's gradient.")
    learning_rate: float = Field(default=5e-3, gt=0, le=1, description="Adam's rate for LoRA adapters.")
    head_learning_rate: float = Field(default=3e-2, gt=0, le=1, description="Adam's rate for the head.")
    mention_weight: float = Field(
        default=2.0, gt=0, le=100, description="A marked word's weight in the loss."
    )
    weight: int = Field(
        default=50_000, ge=1, le=MAX_COUNT, description="This site's weight in the average, in words."
    )


DEFAULT_RECIPE = PrivateRecipe(steps=1, sampling_rate=0.5, learning_rate=1e-2)
"""What `finer node init` writes. A settings file without these lines has the class's own defaults."""


class DpConfig(NamedTuple):
    """The privacy budget and private recipe that are in force at a site."""

    budget: Budget
    recipe: PrivateRecipe
