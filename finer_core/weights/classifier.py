"""Write a model as a Hugging Face token classifier."""

import json
import shutil
from pathlib import Path

from safetensors.numpy import save_file

from finer_core.errors import FinerError
from finer_core.files import atomic_path
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.weights.checkpoint import HEAD_BIAS, HEAD_WEIGHT, MODEL_FILES, PUBLIC_START, BaseCheckpoint
from finer_core.weights.model import Model, full_weights

_OF_THE_BASE_ONLY = ("architectures", "dtype", "torch_dtype", "num_labels", "_num_labels", PUBLIC_START)


def check_vacant(folder: Path) -> None:
    """Raise FinerError if something is at `folder`, so that a command can stop before its long work."""
    if folder.exists():
        raise FinerError(f"{folder}: exists already, and is kept. Choose another --out.")


def write_classifier(folder: Path, base: BaseCheckpoint, model: Model, *, public_start: bool = False) -> None:
    """Write `model` with its adapters merged, and without its folded types.

    The config of a `public_start` tells a federation to keep its head.
    """
    labels = Labels(tuple(name for name in model.labels.types if name not in model.folded))
    config = {key: value for key, value in base.config.items() if key not in _OF_THE_BASE_ONLY}
    config["id2label"] = dict(enumerate(labels.names))
    config["label2id"] = {name: row for row, name in enumerate(labels.names)}
    if public_start:
        config[PUBLIC_START] = True
    prefix = base.config["model_type"].removeprefix("xlm-")
    rows = [OUTSIDE, *model.labels.rows(labels.types)]
    weights = full_weights(base, model)
    head = {name: weights.pop(name)[rows] for name in (HEAD_WEIGHT, HEAD_BIAS)}
    encoder = {f"{prefix}.{name}": tensor for name, tensor in weights.items()}
    folder.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(folder) as partial:
        partial.mkdir()
        for name in MODEL_FILES:
            if name not in ("config.json", "model.safetensors") and (base.folder / name).exists():
                shutil.copyfile(base.folder / name, partial / name)
        (partial / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")
        save_file(encoder | head, partial / "model.safetensors", metadata={"format": "pt"})
