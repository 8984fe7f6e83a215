"""An encoder's weighted change as 16-bit integers, two to each word of a secure sum.

A site's integer lies between 0 and twice its levels, so a total stays below 2^16 and never carries into its
neighbour. The secure sum therefore adds the pairs as it adds any other words, modulo 2^32.

Rounding is stochastic, with a triangular dither two steps wide. Whatever the value, the error then has a mean
of 0 and a standard deviation of half a step, so no range can round a light site's update to zeros. No error
is carried over to the next round, where it would bring back a patient who has been forgotten since.
"""

import math
import secrets
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from finer_core.errors import FinerError
from finer_core.federation.quantiser import DIVERGED, Quantiser
from finer_core.keystream import MOST_BYTES, Keystream, read_buffer
from finer_core.weights.recipe import Recipe

HALF_WORD = np.dtype("<u2")
MOST_SITES = 128
"""The largest cohort that sums in 16 bits. Each of its sites has 255 levels."""

# The rounding noise in the mean, as a share of the range.
PLANNED_NOISE = 1 / 256  # beyond which the next sum has 32 bits
PUBLISHED_NOISE = 1 / 64  # beyond which a total is not published

_WORDS, _SENTENCE_WORDS, _SPREAD = 200_000, 20, 4
_BLOCK = MOST_BYTES // 4  # values at a time, which with their dither stay in a core's L2 cache


def narrowed(quantiser: Quantiser, recipe: Recipe, *, has_teacher: bool) -> Quantiser:
    """Return `quantiser` with the 16-bit range for a recipe, or with none if its cohort is too large.

    AdamW moves each coordinate by up to about the rate in a step, whatever its tensor's scale, and the steps
    add up like a random walk. Sites refuse any other range, so this rule is part of the protocol.
    """
    rate = recipe.learning_rate * (recipe.later_rate_scale if has_teacher else 1)
    steps = recipe.epochs * _WORDS / (_SENTENCE_WORDS * recipe.batch_size)
    reach = min(max(_SPREAD * rate * math.sqrt(steps), 1e-9), quantiser.clip)
    return quantiser.model_copy(update={"narrow_clip": reach if quantiser.sites <= MOST_SITES else 0.0})


def levels(quantiser: Quantiser) -> int:
    """Return how far from the middle one site's 16-bit integers may lie."""
    return (2**15 - 1) // quantiser.sites


def relative_noise(quantiser: Quantiser, *, weight: int, contributors: int) -> float:
    """Return the standard deviation of the rounding in a mean of this total weight, over the range."""
    return math.sqrt(contributors) / 2 * quantiser.max_weight / (weight * levels(quantiser))


class Narrower:
    """Encodes one site's tensors for one sum. The dither is an AES-256-CTR keystream.

    Its key is fresh from the operating system. Only a simulation, which must be repeatable, gives one.
    """

    def __init__(self, quantiser: Quantiser, *, weight: int, key: bytes | None = None) -> None:
        if not 0 <= weight <= quantiser.max_weight:
            raise ValueError("the weight is outside the range that was proved")
        self._levels = levels(quantiser)
        self._steps_per_unit = weight * self._levels / (quantiser.narrow_clip * quantiser.max_weight)
        self._stream, self._dither = Keystream(key or secrets.token_bytes(32)), read_buffer()
        self._values = np.empty(_BLOCK, np.float32)
        self._fixed = np.empty(_BLOCK, np.int32)

    def encode(
        self, before: NDArray[np.float32], after: NDArray[np.float32], *, most: float, out: NDArray[np.uint16]
    ) -> None:
        """Write the weighted change to `out`, scaled down to a root mean square of `most` if it is beyond.

        Raises FinerError if the change is not finite.
        """
        before, after = before.ravel(), after.ravel()
        # Most changes are within the bound, so one pass over the memory both measures and encodes.
        if (size := self._pass(before, after, self._steps_per_unit, out)) > most:
            self._pass(before, after, self._steps_per_unit * most / size, out)

    def _pass(
        self, before: NDArray[np.float32], after: NDArray[np.float32], scale: float, out: NDArray[np.uint16]
    ) -> float:
        """Encode the change times `scale`, and return the change's root mean square."""
        # In 256ths of a step, of which a byte of dither is one step. Clipping leaves room for both bytes.
        # The middle allows for their mean of 255, and for what the cast and the shift cut off, 0.5 and 127.5.
        edge, middle = np.float32(256 * (self._levels - 1)), np.float32(256 * self._levels - 127)
        squares = 0.0
        for at in range(0, len(before), _BLOCK):
            count = min(_BLOCK, len(before) - at)
            values, fixed = self._values[:count], self._fixed[:count]
            np.subtract(after[at : at + count], before[at : at + count], out=values)
            squares += float(np.einsum("i,i", values, values))
            if not math.isfinite(squares):
                raise FinerError(DIVERGED)
            values *= np.float32(256 * scale)
            values.clip(-edge, edge, out=values)
            values += middle
            fixed[:] = values
            self._stream.read(2 * count, self._dither.data)
            fixed += self._dither[:count]
            fixed += self._dither[count : 2 * count]
            fixed >>= 8
            out[at : at + count] = fixed
        return math.sqrt(squares / len(before))


@dataclass(frozen=True)
class Steps:
    """A tensor's mean change, as whole numbers of one step."""

    counts: NDArray[np.int16] = field(repr=False)
    size: np.float32

    @classmethod
    def of_total(
        cls, cells: NDArray[np.uint16], quantiser: Quantiser, *, weight: int, contributors: int
    ) -> "Steps":
        """Decode the total of `contributors` sites' integers, whose weights add up to `weight`."""
        counts = (cells - np.uint16(contributors * levels(quantiser))).view(np.int16)
        size = quantiser.narrow_clip * quantiser.max_weight / (weight * levels(quantiser))
        return cls(counts, np.float32(size))

    def added_to(self, before: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the changed tensor. Its two roundings are IEEE 754's, so every host gets the same bits."""
        after = self.counts.astype(np.float32).reshape(before.shape)
        after *= self.size
        after += before
        return after
