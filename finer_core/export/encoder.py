"""One description of an encoder that the tuned graph fits, whatever its tensors are called."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from finer_core.errors import FinerError
from finer_core.weights.checkpoint import BaseCheckpoint, Weights
from finer_core.weights.families import PostNorm

Floats = NDArray[np.float32]


class Affine(NamedTuple):
    """A linear layer, whose weight is (outputs, inputs), or a layer norm."""

    weight: Floats
    bias: Floats


class Layer(NamedTuple):
    """The weights of one post-norm transformer layer: attention, then the feed-forward block."""

    query: Affine
    key: Affine
    value: Affine
    mix: Affine
    attention_norm: Affine
    expand: Affine
    contract: Affine
    output_norm: Affine


@dataclass(frozen=True, repr=False)
class Encoder:
    """An encoder's weights and sizes, in the form from which its graph is built."""

    words: Floats
    positions: Floats  # row 0 is a window's first token; includes the token type's embedding
    norm: Affine
    layers: tuple[Layer, ...]
    heads: int
    epsilon: float
    activation: str  # the ONNX Runtime operator


def read_encoder(checkpoint: BaseCheckpoint, names: PostNorm, weights: Weights) -> Encoder:
    """Arrange `weights` as the checkpoint's config describes. Raises FinerError if a part is missing."""
    try:
        return _read(checkpoint, names, weights)
    except KeyError as missing:
        raise FinerError(
            f"{checkpoint.folder}: the model has no {missing}. Save it again with save_pretrained()."
        ) from None


def _read(checkpoint: BaseCheckpoint, names: PostNorm, weights: Weights) -> Encoder:
    def affine(name: str) -> Affine:
        return Affine(weights[f"{name}.weight"], weights[f"{name}.bias"])

    config = checkpoint.config
    positions = weights["embeddings.position_embeddings.weight"][checkpoint.family.first_position(config) :]
    if names.token_types:
        positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
    return Encoder(
        words=weights["embeddings.word_embeddings.weight"],
        positions=positions,
        norm=affine("embeddings.LayerNorm"),
        layers=tuple(
            Layer(*(affine(f"{names.stack}.{n}.{part}") for part in names.parts.split()))
            for n in range(config[names.depth])
        ),
        heads=config[names.heads],
        epsilon=config.get("layer_norm_eps", 1e-12),
        activation=str(names.operator(config)),
    )
