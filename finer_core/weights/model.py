"""The part of the tagger that a federation trains. All the rest is the pinned base model, frozen."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from finer_core.errors import FinerError
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.windows import WindowLayout
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, BaseCheckpoint, Weights
from finer_core.weights.families import layer_of
from finer_core.weights.recipe import MAX_LORA_RANK, Recipe

NEW_TYPES_SHARE = 0.01

# An adapted layer's weight is `weight + LORA_SCALE * up @ down` (Hu et al. 2021, with alpha twice the rank).
LORA_DOWN, LORA_UP, LORA_SCALE = "lora_down", "lora_up", 2.0


@dataclass(frozen=True)
class Model:
    """Trainable tensors by name. `folded` types have head rows that nobody has trained, and count as O."""

    labels: Labels
    tensors: Weights = field(repr=False)
    folded: frozenset[str] = frozenset()
    windows: WindowLayout = "sentences"  # as it was last trained, and so as it is served


def initial_model(base: BaseCheckpoint, recipe: Recipe) -> Model:
    """Return the model before any round, the same bytes on every host.

    It never holds the embeddings, whose rows would show which words occur.
    """
    stored = base.tensors()
    depth = {name: layer for name in stored if (layer := layer_of(name)) is not None}
    tensors = {name: stored[name] for name, layer in depth.items() if layer >= recipe.frozen_layers}
    if not tensors:
        raise FinerError(
            f"{base.folder}: has {len(set(depth.values()))} layers, so frozen_layers = "
            f"{recipe.frozen_layers} leaves none to train. Lower it."
        )
    if recipe.lora_rank:
        tensors = _adapters(tensors, recipe.lora_rank)
    if recipe.keep_head or base.is_public_start:
        labels, head = _existing_head(base, stored)
        return Model(labels, tensors | head, windows=recipe.windows)
    tensors[HEAD_WEIGHT] = np.zeros((1, base.hidden_size), np.float32)
    tensors[HEAD_BIAS] = np.zeros(1, np.float32)
    return Model(Labels(()), tensors, windows=recipe.windows)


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
    labels = Labels((*model.labels.types, *types))
    return replace(model, labels=labels, tensors=tensors, folded=model.folded | set(types))


def with_types(model: Model, types: Sequence[str]) -> Model:
    """Grow the model by those of `types` that it lacks. A public start may have some already."""
    return grow(model, [name for name in types if name not in model.labels.types])


def full_weights(base: BaseCheckpoint, model: Model) -> Weights:
    """Return every tensor of a plain token classifier, adapters merged, ready to export."""
    weights = {**base.tensors(), **model.tensors}
    for layer in adapted_layers(model):
        change = weights.pop(f"{layer}.{LORA_UP}") @ weights.pop(f"{layer}.{LORA_DOWN}")
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + np.float32(LORA_SCALE) * change
    return weights


def check_tensors(base: BaseCheckpoint, model: Model) -> None:
    """Refuse a downloaded model unless a site may train and serve every one of its tensors."""
    layers = {name: t.shape for name, t in base.tensors().items() if layer_of(name) is not None}
    head = {HEAD_WEIGHT: (len(model.labels), base.hidden_size), HEAD_BIAS: (len(model.labels),)}
    needed: dict[str, tuple[int, ...]] = dict(head)
    for layer in adapted_layers(model):
        shape, up = layers.get(f"{layer}.weight", ()), model.tensors[f"{layer}.{LORA_UP}"]
        if len(shape) == up.ndim == 2 and 1 <= up.shape[1] <= MAX_LORA_RANK:
            needed[f"{layer}.{LORA_UP}"] = (shape[0], up.shape[1])
            needed[f"{layer}.{LORA_DOWN}"] = (up.shape[1], shape[1])
    allowed = layers | needed
    for name in sorted({*needed, *model.tensors}):
        tensor = model.tensors.get(name)
        if tensor is None:
            problem = "is missing"
        elif name not in allowed:
            problem = "is not one that sites train"
        elif tensor.shape != allowed[name] or tensor.dtype != np.float32:
            problem = "has the wrong shape or number type"
        elif not np.isfinite(tensor).all():
            problem = "holds NaN or infinity"
        else:
            continue
        raise FinerError(
            f"the global model was refused: its tensor {name[:100]!a} {problem}. The aggregator's operator "
            "should check that it runs an unmodified FINER on the charter's base model."
        )


def adapted_layers(model: Model) -> list[str]:
    """Return the names of the linear layers that have LoRA adapters."""
    return [name.removesuffix(f".{LORA_UP}") for name in model.tensors if name.endswith(f".{LORA_UP}")]


def lora_rank(model: Model) -> int:
    """Return the rank of the model's LoRA adapters, or 0 if it has none."""
    return max((model.tensors[f"{layer}.{LORA_UP}"].shape[1] for layer in adapted_layers(model)), default=0)


def _adapters(layers: Weights, rank: int) -> Weights:
    adapters: Weights = {}
    for name, weight in layers.items():
        if weight.ndim == 2:
            layer, (outputs, inputs) = name.removesuffix(".weight"), weight.shape
            # A hash, because numpy does not promise the same random stream in every release.
            noise = np.frombuffer(hashlib.shake_128(layer.encode()).digest(2 * rank * inputs), "<i2")
            down = noise.reshape(rank, inputs) / (2**15 * math.sqrt(inputs))
            adapters[f"{layer}.{LORA_DOWN}"] = down.astype(np.float32)
            adapters[f"{layer}.{LORA_UP}"] = np.zeros((outputs, rank), np.float32)
    return adapters


def _existing_head(base: BaseCheckpoint, stored: Weights) -> tuple[Labels, Weights]:
    """Return a token classifier's labels and head, with the rows put in FINER's order."""
    rows = {str(name): int(row) for row, name in base.config.get("id2label", {}).items()}
    types = tuple(name[2:] for name in sorted(rows, key=rows.__getitem__) if name.startswith("B-"))
    labels = Labels(types)
    if HEAD_WEIGHT not in stored or not types or set(rows) != set(labels.names):
        raise FinerError(
            f"{base.folder}: keep_head needs a token classifier whose labels are O, and B- and I- for each "
            "type. Choose such a model, or turn keep_head off to use this one's encoder alone."
        )
    order = [rows[name] for name in labels.names]
    return labels, {HEAD_WEIGHT: stored[HEAD_WEIGHT][order], HEAD_BIAS: stored[HEAD_BIAS][order]}
