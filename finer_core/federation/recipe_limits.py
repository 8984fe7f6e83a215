"""The ranges within which a site holds a plan's recipe, whatever the aggregator asks."""

import math
from typing import Self

from pydantic import Field, ValidationError, model_validator

from finer_core.records import Record
from finer_core.weights.recipe import Recipe

Range = tuple[float, ...]


class RecipeLimits(Record):
    """The least and the most for each of the recipe's numbers. An empty range allows any value."""

    epochs: Range = Field((), description="Each is [least, most] for that number of a plan. [] allows any.")
    batch_size: Range = ()
    learning_rate: Range = ()
    head_learning_rate: Range = ()
    later_rate_scale: Range = ()
    dropout: Range = ()
    pseudo_label_weight: Range = ()
    prd_weight: Range = ()
    kd_weight: Range = ()
    head_warm_up_steps: Range = ()
    review_sentences: Range = ()

    @model_validator(mode="after")
    def _are_ranges(self) -> Self:
        for name, ends in self:
            if ends and not (len(ends) == 2 and ends[0] <= ends[1] and all(_allows(name, e) for e in ends)):
                raise ValueError(f"{name} must be [] or [least, most], both values that recipe.{name} takes")
        return self

    def hold(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with each number that is outside its range moved to the nearer end."""
        held = {name: min(max(getattr(recipe, name), ends[0]), ends[1]) for name, ends in self if ends}
        return Recipe.model_validate(dict(recipe) | held)


def _allows(name: str, value: float) -> bool:
    try:
        Recipe.model_validate({name: value})
    except ValidationError:
        return False
    return True


DEFAULT_LIMITS = {
    "epochs": (1, 10),
    "batch_size": (1, 64),
    "learning_rate": (1e-5, 1e-2),
    "head_learning_rate": (1e-4, 0.1),
    "later_rate_scale": (0.01, 1),
    "dropout": (0.05, 0.5),
    "pseudo_label_weight": (0, 10),
    "prd_weight": (0, 10),
    "kd_weight": (0, 10),
    "head_warm_up_steps": (0, 200),
    "review_sentences": (1, 10_000),
}
"""What `finer node init` writes. A settings file without the table has no limits."""


def with_steps(recipe: Recipe, *, least: int, windows: int) -> Recipe:
    """Return a recipe that takes at least `least` steps over `windows`: by smaller batches, then more epochs.

    One step's update is a gradient's signs, from which text is easiest to recover.
    """
    if not windows or recipe.epochs * math.ceil(windows / recipe.batch_size) >= least:
        return recipe
    epochs = max(recipe.epochs, math.ceil(least / windows))
    return recipe.model_copy(update={"epochs": epochs, "batch_size": windows // math.ceil(least / epochs)})
