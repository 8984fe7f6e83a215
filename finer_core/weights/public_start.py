"""A public start: a tagger trained on public text, saved as a base model whose head a federation keeps."""

import json
import shutil
from pathlib import Path

from safetensors.numpy import save_file

from finer_core.files import atomic_path
from finer_core.weights.checkpoint import MODEL_FILES, PUBLIC_START, BaseCheckpoint
from finer_core.weights.model import Model, full_weights


def write_public_start(folder: Path, base: BaseCheckpoint, model: Model) -> None:
    """Write `model` as a Hugging Face token classifier, whose config says that it is a public start."""
    config = base.config | {
        "id2label": dict(enumerate(model.labels.names)),
        "label2id": {name: row for row, name in enumerate(model.labels.names)},
        PUBLIC_START: True,
    }
    for stale in ("architectures", "dtype", "torch_dtype", "num_labels", "_num_labels"):
        config.pop(stale, None)
    prefix = base.config["model_type"].removeprefix("xlm-")
    weights = {
        name if name.startswith("classifier.") else f"{prefix}.{name}": tensor
        for name, tensor in full_weights(base, model).items()
    }
    with atomic_path(folder) as partial:
        partial.mkdir()
        for name in MODEL_FILES:
            if name not in ("config.json", "model.safetensors") and (base.folder / name).exists():
                shutil.copyfile(base.folder / name, partial / name)
        (partial / "config.json").write_text(json.dumps(config, indent=1), encoding="utf-8")
        save_file(weights, partial / "model.safetensors", metadata={"format": "pt"})
