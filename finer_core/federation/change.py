"""A published model as a change from its parent, which is half its size after a 16-bit sum.

The bytes are `FINERCH` and the version byte 1, then each tensor in the order of their names, little-endian.
A head's tensor is its float32 values. Any other is the float32 size of a step, then int16 counts of steps.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from finer_core.errors import FinerError
from finer_core.federation.narrow import Steps
from finer_core.federation.published import ModelCard, model_digest
from finer_core.text.labels import Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT
from finer_core.weights.model import Model

_MAGIC = b"FINERCH\x01"


def encode_change(model: Model, steps: Mapping[str, Steps]) -> Iterator[bytes]:
    """Yield the pieces of the change that made `model`, given the `steps` of each encoder tensor."""
    yield _MAGIC
    for name, tensor in sorted(model.tensors.items()):
        if name in (HEAD_WEIGHT, HEAD_BIAS):
            yield tensor.astype("<f4").tobytes()
        else:
            yield np.array(steps[name].size, "<f4").tobytes()
            yield steps[name].counts.astype("<i2", copy=False).tobytes()


def apply_change(card: ModelCard, change: bytes, *, parent: bytes) -> Model:
    """Return the model that `card` describes, from its change and its parent's safetensors bytes.

    Raises FinerError unless the result has the card's digest.
    """
    wrong = FinerError(
        f"the change to model {card.ref.version} does not give the weights that its card names: it or the "
        "parent's copy is damaged. Download the whole model."
    )
    labels, tensors, at = Labels(card.types), {}, len(_MAGIC)

    def take(dtype: str, count: int) -> NDArray[Any]:
        nonlocal at
        values = np.frombuffer(change, dtype, count, at)
        at += values.nbytes
        return values

    try:
        held = load(parent)
        for name in sorted(held):
            before = held.pop(name)
            if name in (HEAD_WEIGHT, HEAD_BIAS):
                shape = (len(labels), *before.shape[1:])
                tensors[name] = take("<f4", math.prod(shape)).astype(np.float32).reshape(shape)
            else:
                size = take("<f4", 1)[0]
                with np.errstate(all="ignore"):  # a damaged step may overflow, and fails the digest
                    tensors[name] = Steps(take("<i2", before.size), size).added_to(before)
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise wrong from None
    model = Model(labels, tensors, frozenset(card.folded), card.windows)
    if not change.startswith(_MAGIC) or at != len(change) or model_digest(model) != card.ref.digest:
        raise wrong
    return model
