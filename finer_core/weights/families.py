"""What sets each family of encoders apart. The rest of FINER treats them alike."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]
Config = Mapping[str, Any]

_LAYER = re.compile(r"(?:encoder\.layer|transformer\.layer|layers)\.(\d+)\.")
_ACTIVATIONS = {"gelu": "BiasGelu", "gelu_new": "FastGelu", "gelu_pytorch_tanh": "FastGelu"}


class PostNorm(NamedTuple):
    """The names of a BERT-like encoder's tensors and settings, from which the tuned graph is built."""

    stack: str = "encoder.layer"
    parts: str = (  # in the order of `finer_core.export.encoder.Layer`
        "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
    )
    depth: str = "num_hidden_layers"
    heads: str = "num_attention_heads"
    activation: str = "hidden_act"
    token_types: bool = True

    def operator(self, config: Config) -> str | None:
        """Return ONNX Runtime's operator for the activation, if it has a fused one."""
        return _ACTIVATIONS.get(config.get(self.activation, "gelu"))


@dataclass(frozen=True)
class Family:
    """One `model_type` of transformers."""

    prefix: str  # of the encoder's tensors in a token classifier
    post_norm: PostNorm | None = None
    roots: tuple[str, ...] = ("embeddings", "embeddings_project", "encoder", "transformer")
    counts_from_padding: bool = False  # its first position follows the padding token's id
    mixes_windows: bool = False  # a layer also reads a table that all the windows of a batch share
    neck: Callable[[Config], Weights] | None = None  # first values of a frozen `head` below the classifier

    def first_position(self, config: Config) -> int:
        """Return the row of the position embeddings that a window's first token takes."""
        return int(config.get("pad_token_id", 1)) + 1 if self.counts_from_padding else 0

    def tuned(self, config: Config) -> PostNorm | None:
        """Return the names for the tuned graph, or None if this encoder needs a stock export."""
        projected = config.get("embedding_size", config.get("hidden_size")) != config.get("hidden_size")
        fits = self.post_norm and self.post_norm.operator(config) and not projected
        return self.post_norm if fits else None


def _modernbert_neck(config: Config) -> Weights:
    width = config["hidden_size"]
    neck = {"head.dense.weight": np.eye(width), "head.norm.weight": np.ones(width)}
    biases = {"head.dense.bias": "classifier_bias", "head.norm.bias": "norm_bias"}
    neck |= {name: np.zeros(width) for name, setting in biases.items() if config.get(setting)}
    return {name: tensor.astype(np.float32) for name, tensor in neck.items()}


_ROBERTA = Family("roberta", PostNorm(), counts_from_padding=True)
_DISTILBERT = PostNorm(
    stack="transformer.layer",
    parts="attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
    depth="n_layers",
    heads="n_heads",
    activation="activation",
    token_types=False,
)

FAMILIES = {
    "bert": Family("bert", PostNorm()),
    "distilbert": Family("distilbert", _DISTILBERT),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "electra": Family("electra", PostNorm()),
    "mpnet": Family("mpnet", counts_from_padding=True),
    "deberta-v2": Family("deberta", mixes_windows=True),
    "megatron-bert": Family("bert"),
    "modernbert": Family(
        "model", roots=("embeddings", "layers", "final_norm", "head"), neck=_modernbert_neck
    ),
}


def layer_of(name: str) -> int | None:
    """Return the number of the encoder layer that has this tensor, or None if no layer has."""
    return int(found[1]) if (found := _LAYER.match(name)) else None
