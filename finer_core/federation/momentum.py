"""Server momentum (Hsu et al. 2019, https://arxiv.org/abs/1909.06335), from published models alone."""

import numpy as np

from finer_core.weights.model import Model, grow


def with_momentum(averaged: Model, parent: Model, grandparent: Model, *, share: float) -> Model:
    """Add `share` of the change that made `parent`. Growing the head is no part of that change."""
    start = grow(grandparent, parent.labels.types[len(grandparent.labels.types) :])
    tensors = {
        name: tensor + np.float32(share) * (parent.tensors[name] - start.tensors[name])
        for name, tensor in averaged.tensors.items()
    }
    return Model(averaged.labels, tensors, averaged.folded)
