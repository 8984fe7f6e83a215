"""One description of a BERT, DistilBERT, RoBERTa or XLM-R encoder, whatever its tensors are called."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from finer_core.errors import FinerError
from finer_core.weights.checkpoint import BaseCheckpoint, Weights

Floats = NDArray[np.float32]

# Where the layers are, and the names of a layer's parts in the order of `Layer`.
_BERT = (
    "encoder.layer",
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm",
)
_DISTILBERT = (
    "transformer.layer",
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
)
_ACTIVATIONS = {"gelu": "BiasGelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu"}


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


def read_encoder(checkpoint: BaseCheckpoint, weights: Weights) -> Encoder:
    """Arrange `weights` as the checkpoint's config describes.

    Raises FinerError if a part is missing or the architecture is unsupported.
    """
    try:
        return _read(checkpoint, weights)
    except KeyError as missing:
        raise FinerError(
            f"{checkpoint.folder}: the model has no {missing}. Save it again with save_pretrained()."
        ) from None


def _read(checkpoint: BaseCheckpoint, weights: Weights) -> Encoder:
    def affine(name: str) -> Affine:
        return Affine(weights[f"{name}.weight"], weights[f"{name}.bias"])

    config = checkpoint.config
    distilled = config["model_type"] == "distilbert"
    activation = config.get("activation" if distilled else "hidden_act", "gelu")
    absolute = config.get("position_embedding_type", "absolute") == "absolute"
    if activation not in _ACTIVATIONS or not absolute or config.get("is_decoder"):
        raise FinerError(
            f"{checkpoint.folder}: FINER serves encoders with absolute positions and a GELU activation, and "
            "config.json describes another kind. Choose another model."
        )
    positions = weights["embeddings.position_embeddings.weight"]
    if config["model_type"].endswith("roberta"):
        positions = positions[config.get("pad_token_id", 1) + 1 :]
    if not distilled:
        positions = positions + weights["embeddings.token_type_embeddings.weight"][0]
    stack, parts = _DISTILBERT if distilled else _BERT
    depth = config["n_layers" if distilled else "num_hidden_layers"]
    return Encoder(
        words=weights["embeddings.word_embeddings.weight"],
        positions=positions,
        norm=affine("embeddings.LayerNorm"),
        layers=tuple(Layer(*(affine(f"{stack}.{n}.{part}") for part in parts.split())) for n in range(depth)),
        heads=config["n_heads" if distilled else "num_attention_heads"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        activation=_ACTIVATIONS[activation],
    )
