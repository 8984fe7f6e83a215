"""Plans: what the coordinator asks of every site. All sites must see the same bytes to finish a sum."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from finer_core.federation.bound import NO_BOUND, UpdateBound
from finer_core.federation.published import ModelRef, Task
from finer_core.federation.quantiser import Quantiser
from finer_core.records import Record, added_field, canonical, refusing
from finer_core.weights.recipe import Recipe


class PollPlan(Record):
    """A request for a site's poll answers about `model` and each type in `catalogue`."""

    purpose: Literal["poll"] = "poll"
    round: int = Field(ge=1)
    model: ModelRef
    catalogue: tuple[str, ...]


class TrainPlan(Record):
    """A request to grow `model` by `new_types`, train it under `task`'s teacher, and sum the changes."""

    purpose: Literal["update"] = "update"
    round: int = Field(ge=1)
    model: ModelRef
    task: Task
    new_types: tuple[str, ...]
    recipe: Recipe
    quantiser: Quantiser
    seed: int = 0
    bound: UpdateBound = added_field(NO_BOUND)


Plan = PollPlan | TrainPlan

_PLANS: TypeAdapter[Plan] = TypeAdapter(Annotated[Plan, Field(discriminator="purpose")])


def decode_plan(data: bytes) -> Plan:
    """Parse a plan of either purpose. Raises FinerError if it is invalid or has an unknown field."""
    remedy = "). Upgrade FINER here to the aggregator's release."
    with refusing("the aggregator's plan is not one that this release understands (", remedy):
        return _PLANS.validate_json(data)


def binding(plan: bytes, *, charter: str) -> bytes:
    """Return a hash of what the parties to a sum must share, beside the attempt and the cohort.

    The charter's digest names the federation. The plan names the round, purpose and quantiser, and by digest
    the model with its label order and the teacher, which a site checks against the tensors that it loaded.
    """
    return hashlib.sha256(canonical(["finer round", charter, plan.hex()])).digest()
