"""Weighted float deltas as integers whose sum modulo 2^32 cannot wrap."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from finer_core.errors import FinerError
from finer_core.limits import MAX_COUNT, MAX_SITES
from finer_core.records import Record, added_field

Vector = NDArray[np.uint32]

DIVERGED = (
    "training diverged: the update holds NaN or infinity, so it was not sent. "
    "The aggregator's operator should lower the recipe's learning rates."
)


class Quantiser(Record):
    """Converts weighted deltas to integers, and their sum back to a mean.

    No site's value exceeds `levels` in size, and `sites * levels < 2^31`, so the total fits an int32.

    With a `narrow_clip`, that holds for the head alone. The encoder's tensors then take 16 bits, as `narrow`
    encodes them, and that is the largest change of a site with the full weight.
    """

    sites: int = Field(ge=1, le=MAX_SITES)
    max_weight: int = Field(ge=1, le=MAX_COUNT)
    clip: float = Field(4.0, ge=1e-3, le=1e3)
    narrow_clip: float = added_field(0.0, ge=0, le=1e3)

    @property
    def wide(self) -> "Quantiser":
        """The same terms with 32 bits for every tensor."""
        return self.model_copy(update={"narrow_clip": 0.0})

    @property
    def levels(self) -> int:
        """The largest magnitude of one site's integers."""
        # A power of two, which float32 holds exactly: rounding can then never step over the bound.
        return 1 << (((2**31 - 1) // self.sites).bit_length() - 1)

    @property
    def _steps_per_unit(self) -> float:
        return self.levels / (self.clip * self.max_weight)

    def quantise(self, delta: NDArray[np.float32], *, weight: int) -> Vector:
        """Encode `weight * delta`, with each coordinate of `delta` held within the clip.

        Raises FinerError if `delta` is not finite.
        """
        if not 0 <= weight <= self.max_weight:
            raise ValueError("the weight is outside the range that was proved")
        if not np.isfinite(delta).all():
            raise FinerError(DIVERGED)
        scaled = np.clip(delta, -self.clip, self.clip)
        scaled *= np.float32(weight * self._steps_per_unit)
        np.clip(np.rint(scaled, out=scaled), -self.levels, self.levels, out=scaled)
        return scaled.astype(np.int32).view(np.uint32)

    def rounding(self, *, weight: int) -> float:
        """Return the most by which rounding can have moved a coordinate of a mean with this total weight."""
        return self.sites / (2 * weight * self._steps_per_unit)

    def mean(self, total: Vector, *, weight: int) -> NDArray[np.float32]:
        """Return the weighted mean of the deltas, from the sums of their encodings and of their weights."""
        return total.view(np.int32).astype(np.float32) * np.float32(1 / (weight * self._steps_per_unit))
