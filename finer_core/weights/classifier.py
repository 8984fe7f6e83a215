"""Write a model as a Hugging Face token classifier."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from safetensors.numpy import save_file

from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.weights.checkpoint import (
    HEAD_BIAS,
    HEAD_WEIGHT,
    MODEL_FILES,
    PUBLIC_START,
    STRICT_BIO,
    WEIGHTS,
    WINDOWS,
    BaseCheckpoint,
    Weights,
)
from finer_core.weights.model import Model, full_weights

_OF_THE_BASE_ONLY = (
    "architectures",
    "dtype",
    "torch_dtype",
    "num_labels",
    "_num_labels",
    PUBLIC_START,
    STRICT_BIO,
    WINDOWS,
)


def check_vacant(folder: Path) -> None:
    """Raise FinerError if something is at `folder`, so that a command can stop before its long work."""
    if folder.exists():
        raise FinerError(f"{folder}: exists already, and is kept. Choose another --out.")


def write_classifier(folder: Path, base: BaseCheckpoint, model: Model, *, public_start: bool = False) -> None:
    """Write `model` with its adapters merged, and without its folded types.

    The config of a `public_start` tells a federation to keep its head.
    """
    labels = Labels(tuple(name for name in model.labels.types if name not in model.folded))
    rows = [OUTSIDE, *model.labels.rows(labels.types)]
    weights = full_weights(base, model)
    weights |= {name: weights[name][rows] for name in (HEAD_WEIGHT, HEAD_BIAS)}
    own: dict[str, object] = {
        WINDOWS: model.windows,
        STRICT_BIO: True,
        **({PUBLIC_START: True} if public_start else {}),
    }
    folder.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(folder) as partial:
        partial.mkdir()
        for name in MODEL_FILES:
            if name not in ("config.json", WEIGHTS) and (base.folder / name).exists():
                shutil.copyfile(base.folder / name, partial / name)
        write_tensors(partial, base, weights, labels.names, **own)


def write_tensors(
    folder: Path, base: BaseCheckpoint, weights: Weights, tags: Sequence[str], **settings: object
) -> None:
    """Write the config and the weights of a token classifier whose head has a row for each of `tags`."""
    config = {key: value for key, value in base.config.items() if key not in _OF_THE_BASE_ONLY} | settings
    config |= {"id2label": dict(enumerate(tags)), "label2id": {tag: row for row, tag in enumerate(tags)}}
    (folder / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")
    named = {
        name if name.startswith(("classifier.", "head.")) else f"{base.family.prefix}.{name}": tensor
        for name, tensor in weights.items()
    }
    save_file(named, folder / WEIGHTS, metadata={"format": "pt"})
