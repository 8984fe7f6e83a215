"""A site's update as one vector, and the next model from the sum of such vectors.

The vector holds the site's weight, a 1 for each of the model's types that the site covers, and then the
weighted change of each tensor in the order of their names.

In a mean over all sites, those that do not annotate a type dilute the change to its head rows. With
`head_average = "annotators"`, a site gives those rows the plan's largest weight if it covers the type, and
none if not. Annotators count alike, since totals of their own weights would show who annotates what.
"""

import math
from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from finer_core.errors import FinerError
from finer_core.federation.bound import NO_BOUND, UpdateBound, root_mean_square
from finer_core.federation.quantiser import Quantiser, Vector
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, Weights
from finer_core.weights.model import Model
from finer_core.weights.recipe import HeadAverage

_MALFORMED = (
    "so some site sent a malformed update. If it happens again, check that all sites run an unmodified FINER."
)


class NotPublished(FinerError):
    """A round's total gave a model that must not go out. `check` names what stopped it."""

    def __init__(self, check: Literal["bound", "check_set"], why: str) -> None:
        super().__init__(f"the new model was not published: {why}")
        self.check = check


def update_length(model: Model) -> int:
    """Return the number of uint32 values in an update to `model`, counts included."""
    return 1 + len(model.labels.types) + sum(tensor.size for tensor in model.tensors.values())


def encode_update(
    start: Model,
    trained: Weights,
    *,
    weight: int,
    covers: Collection[str],
    quantiser: Quantiser,
    bound: UpdateBound = NO_BOUND,
    head_average: HeadAverage = "sites",
) -> Vector:
    """Encode a site's weight, its coverage and its bounded, quantised change from `start` as one vector."""
    vector = np.empty(update_length(start), np.uint32)
    header = [weight, *(name in covers for name in start.labels.types)]
    vector[: len(header)] = header
    at = len(header)
    for name, before in sorted(start.tensors.items()):
        change = bound.clip(name, trained[name] - before)
        cells = vector[at : at + before.size]
        if _by_type(name, head_average):
            rows = zip(change.reshape(len(before), -1), _row_weights(header, quantiser), strict=True)
            cells[:] = np.concatenate([quantiser.quantise(row, weight=its) for row, its in rows])
        else:
            cells[:] = quantiser.quantise(change.ravel(), weight=weight)
        at += before.size
    return vector


def apply_update(
    start: Model,
    total: Vector,
    *,
    contributors: int,
    quantiser: Quantiser,
    bound: UpdateBound = NO_BOUND,
    planned: UpdateBound = NO_BOUND,
    head_average: HeadAverage = "sites",
) -> Model:
    """Return `start` plus the weighted mean change in `total`, with the covered types unfolded.

    The change is scaled to within `bound`. Raises NotPublished if `contributors` honest sites could not have
    produced the total. `planned` is the bound that they were given, which for older sites is none.
    """
    at = 1 + len(start.labels.types)
    weight, *covering = header = total[:at].tolist()
    if not contributors <= weight <= contributors * quantiser.max_weight or max(covering) > contributors:
        raise NotPublished("bound", f"the sum's own counts are impossible, {_MALFORMED}")
    tensors = {}
    for name, before in sorted(start.tensors.items()):
        cells, most = total[at : at + before.size], 1.001 * planned.of(name)
        if _by_type(name, head_average):
            change = _mean_by_row(cells, _row_weights(header, quantiser), quantiser)
            most *= math.sqrt(contributors)  # each site may have spent its whole bound on rows of its own
        else:
            change = quantiser.mean(cells, weight=weight)
        if root_mean_square(change) > most + quantiser.rounding(weight=min(weight, quantiser.max_weight)):
            raise NotPublished("bound", f"the change of {name} is beyond the bound, {_MALFORMED}")
        tensors[name] = before + bound.clip(name, change).reshape(before.shape)
        at += before.size
    trained = {name for name, sites in zip(start.labels.types, covering, strict=True) if sites}
    return Model(start.labels, tensors, start.folded - trained, start.windows)


def _by_type(tensor: str, head_average: HeadAverage) -> bool:
    return head_average == "annotators" and tensor in (HEAD_WEIGHT, HEAD_BIAS)


def _row_weights(header: Sequence[int], quantiser: Quantiser) -> list[int]:
    """Return the weight of O's row and of each type's B and I rows, from a vector's header or a total's."""
    weight, *covering = header
    return [weight, *(sites * quantiser.max_weight for sites in covering for _ in "BI")]


def _mean_by_row(cells: Vector, weights: Sequence[int], quantiser: Quantiser) -> NDArray[np.float32]:
    rows = zip(cells.reshape(len(weights), -1), weights, strict=True)
    return np.concatenate(
        [quantiser.mean(row, weight=its) if its else np.zeros(len(row), np.float32) for row, its in rows]
    )
