"""The part of the tagger that a federation trains. All the rest is the pinned base model, frozen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from finer_core.text.labels import OUTSIDE, Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, Checkpoint, Weights
from finer_core.weights.recipe import Recipe

NEW_TYPES_SHARE = 0.01


@dataclass(frozen=True)
class Model:
    """Trainable tensors by name. `folded` types have head rows that nobody has trained, and count as O."""

    labels: Labels
    tensors: Weights = field(repr=False)
    folded: frozenset[str] = frozenset()


def initial_model(base: Checkpoint, recipe: Recipe) -> Model:
    """The model before any round: every layer but the embeddings, whose rows would show which words occur."""
    tensors = {n: t for n, t in base.tensors().items() if not n.startswith(("embeddings.", "classifier."))}
    tensors[HEAD_WEIGHT] = np.zeros((1, base.hidden_size), np.float32)
    tensors[HEAD_BIAS] = np.zeros(1, np.float32)
    return Model(Labels(()), tensors)


def grow(model: Model, types: Sequence[str], *, share: float = NEW_TYPES_SHARE) -> Model:
    """Add head rows that split `share` of O's probability, which leaves every old type's unchanged.

    Cermelli et al. 2020, "Modeling the Background", https://arxiv.org/abs/2002.00718
    """
    if not types:
        return model
    added = 2 * len(types)
    weight, bias = model.tensors[HEAD_WEIGHT], model.tensors[HEAD_BIAS]
    weight = np.concatenate([weight, np.repeat(weight[OUTSIDE][None], added, axis=0)])
    bias = np.concatenate([bias, np.full(added, bias[OUTSIDE] + math.log(share / added), np.float32)])
    bias[OUTSIDE] += math.log1p(-share)
    tensors = {**model.tensors, HEAD_WEIGHT: weight, HEAD_BIAS: bias}
    return Model(Labels((*model.labels.types, *types)), tensors, model.folded | set(types))


def full_weights(base: Checkpoint, model: Model) -> Weights:
    """Every tensor of a plain token classifier, ready to export."""
    return {**base.tensors(), **model.tensors}
