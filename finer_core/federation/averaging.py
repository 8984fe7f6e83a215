"""A site's update as one vector, and the next model from the sum of such vectors.

The vector holds the site's weight, a 1 for each of the model's types that the site covers, and then the
weighted change of each tensor in the order of their names. In a 16-bit sum that goes for the head's tensors
alone, and the encoder's follow them in the same order, two values to a word.

In a mean over all sites, those that do not annotate a type dilute the change to its head rows. With
`head_average = "annotators"`, a site gives those rows the plan's largest weight if it covers the type, and
none if not. Annotators count alike, since totals of their own weights would show who annotates what.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from finer_core.errors import FinerError
from finer_core.federation.bound import NO_BOUND, UpdateBound, root_mean_square
from finer_core.federation.narrow import HALF_WORD, PUBLISHED_NOISE, Narrower, Steps, relative_noise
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


class TooLight(FinerError):
    """A 16-bit total's sites weigh so little that rounding would swamp their change."""


class Averaged(NamedTuple):
    """The next model and, after a 16-bit sum, the change of each of its encoder's tensors."""

    model: Model
    steps: Mapping[str, Steps]


def wide_tensors(model: Model, quantiser: Quantiser) -> list[str]:
    """Return the names of the tensors that take a whole word for each value, in the vector's order."""
    names = sorted(model.tensors)
    return [name for name in names if name in (HEAD_WEIGHT, HEAD_BIAS)] if quantiser.narrow_clip else names


def update_length(model: Model, quantiser: Quantiser) -> int:
    """Return the number of uint32 words in an update to `model`, counts included."""
    wide = sum(model.tensors[name].size for name in wide_tensors(model, quantiser))
    narrow = sum(tensor.size for tensor in model.tensors.values()) - wide
    return 1 + len(model.labels.types) + wide + (narrow + 1) // 2


def encode_update(
    start: Model,
    trained: Weights,
    *,
    weight: int,
    covers: Collection[str],
    quantiser: Quantiser,
    bound: UpdateBound = NO_BOUND,
    head_average: HeadAverage = "sites",
    dither_key: bytes | None = None,
) -> Vector:
    """Encode a site's weight, its coverage and its bounded, quantised change from `start` as one vector.

    Only a simulation gives a `dither_key`, which makes 16-bit rounding repeatable.
    """
    vector = np.zeros(update_length(start, quantiser), np.uint32)
    header = [weight, *(name in covers for name in start.labels.types)]
    vector[: len(header)] = header
    at = len(header)
    for name in wide_tensors(start, quantiser):
        before = start.tensors[name]
        change = bound.clip(name, trained[name] - before)
        cells = vector[at : at + before.size]
        if _by_type(name, head_average):
            rows = zip(change.reshape(len(before), -1), _row_weights(header, quantiser), strict=True)
            cells[:] = np.concatenate([quantiser.quantise(row, weight=its) for row, its in rows])
        else:
            cells[:] = quantiser.quantise(change.ravel(), weight=weight)
        at += before.size
    if quantiser.narrow_clip:
        narrower = Narrower(quantiser, weight=weight, key=dither_key)
        for name, halves in _narrow_cells(start, quantiser, vector[at:]).items():
            narrower.encode(start.tensors[name], trained[name], most=bound.of(name), out=halves)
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
) -> Averaged:
    """Return `start` plus the weighted mean change in `total`, with the covered types unfolded.

    The change is scaled to within `bound`. Raises NotPublished if `contributors` honest sites could not have
    produced the total. `planned` is the bound that they were given, which for older sites is none.
    Raises TooLight if a 16-bit total holds too much rounding noise.
    """
    at = 1 + len(start.labels.types)
    weight, *covering = header = total[:at].tolist()
    if not contributors <= weight <= contributors * quantiser.max_weight or max(covering) > contributors:
        raise NotPublished("bound", f"the sum's own counts are impossible, {_MALFORMED}")
    noise = relative_noise(quantiser, weight=weight, contributors=contributors)
    if quantiser.narrow_clip and noise > PUBLISHED_NOISE:
        raise TooLight(
            f"the new model was not published: {contributors} sites with {weight:,} words in all are too "
            "light for a 16-bit sum. The next sum has 32 bits. To keep 16, lower max_weight."
        )
    tensors, steps = {}, {}
    for name in wide_tensors(start, quantiser):
        before = start.tensors[name]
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
    for name, halves in _narrow_cells(start, quantiser, total[at:]).items():
        mean = Steps.of_total(halves, quantiser, weight=weight, contributors=contributors)
        size = float(mean.size) * root_mean_square(mean.counts)
        # A site's dither and rounding together move its integer by under one and a half steps.
        if size > 1.001 * planned.of(name) + 1.5 * contributors * float(mean.size):
            raise NotPublished("bound", f"the change of {name} is beyond the bound, {_MALFORMED}")
        if size > bound.of(name):
            mean = replace(mean, size=mean.size * np.float32(bound.of(name) / size))
        tensors[name], steps[name] = mean.added_to(start.tensors[name]), mean
    trained = {name for name, sites in zip(start.labels.types, covering, strict=True) if sites}
    model = Model(start.labels, dict(sorted(tensors.items())), start.folded - trained, start.windows)
    return Averaged(model, steps)


def _narrow_cells(model: Model, quantiser: Quantiser, words: Vector) -> dict[str, NDArray[np.uint16]]:
    """Return a view for each tensor of 16 bits, of the words that follow a vector's wide tensors."""
    halves, cells = words.view(HALF_WORD), {}
    for name in sorted(model.tensors.keys() - wide_tensors(model, quantiser)):
        cells[name], halves = np.split(halves, [model.tensors[name].size])
    return cells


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
