"""How far one round may move a model."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from finer_core.records import Record
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT

_LEAST = 1e-3  # far above the quantiser's step, so that no bound can round a site's update away


class UpdateBound(Record):
    """The largest norm of a tensor's change, divided by the root of its size so that it fits any encoder.

    Each tensor is bounded on its own, or the whole allowance could be spent on one bias.
    """

    encoder: float = Field(
        0, ge=0, description="Largest root mean square of an encoder tensor's change in a round. 0 for none."
    )
    head: float = Field(0, ge=0, description="The same for the head's tensors.")

    @field_validator("encoder", "head")
    @classmethod
    def _leaves_room(cls, bound: float) -> float:
        if 0 < bound < _LEAST:
            raise ValueError(f"must be 0, for none, or at least {_LEAST}")
        return bound

    def of(self, name: str) -> float:
        """Return the bound for the tensor with this name."""
        return (self.head if name in (HEAD_WEIGHT, HEAD_BIAS) else self.encoder) or math.inf

    def clip(self, name: str, change: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return a tensor's change, scaled down if it is beyond the bound."""
        size = root_mean_square(change)
        return change * np.float32(self.of(name) / size) if self.of(name) < size < math.inf else change


NO_BOUND = UpdateBound()
DEFAULT_BOUND = UpdateBound(encoder=0.02, head=0.5)
"""What `finer aggregator init` writes. A settings file without the table has no bound."""


def root_mean_square(values: NDArray[np.float32 | np.int16]) -> float:
    """Return the Euclidean norm of `values`, divided by the root of their number."""
    return math.sqrt(np.square(values, dtype=np.float64).mean())
