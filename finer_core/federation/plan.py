"""What the coordinator asks of every site in a round. All sites must see the same bytes to finish a sum."""

from typing import Literal

from pydantic import Field

from finer_core.federation.published import ModelRef, Task
from finer_core.federation.quantiser import Quantiser
from finer_core.records import Record
from finer_core.weights.recipe import Recipe


class PollPlan(Record):
    purpose: Literal["poll"] = "poll"
    round: int = Field(ge=1)
    model: ModelRef
    catalogue: tuple[str, ...]


class TrainPlan(Record):
    """Grow `model` by `new_types`, train it under `task`'s teacher, and sum the changes."""

    purpose: Literal["update"] = "update"
    round: int = Field(ge=1)
    model: ModelRef
    task: Task
    new_types: tuple[str, ...]
    recipe: Recipe
    quantiser: Quantiser
    seed: int = 0


Plan = PollPlan | TrainPlan
