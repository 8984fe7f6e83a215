"""The files in which a checkpoint may keep its weights, and downloading them from the Hugging Face hub."""

import json
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from finer_core.errors import FinerError

# A file or an index of shards, and those shards. The first that a checkpoint has is read.
_FORMS = {
    "model.safetensors": (),
    "model.safetensors.index.json": ("model-*-of-*.safetensors",),
    "pytorch_model.bin": (),
    "pytorch_model.bin.index.json": ("pytorch_model-*-of-*.bin",),
}


def weight_files(folder: Path) -> list[Path]:
    """Return the files that hold a checkpoint's tensors. Raises FinerError if any is missing."""
    path = next((folder / name for name in _FORMS if (folder / name).is_file()), None)
    if path is None:
        raise FinerError(
            f"{folder}: has no model.safetensors or pytorch_model.bin, whole or in shards. Save the model "
            "with transformers' save_pretrained()."
        )
    if not _FORMS[path.name]:
        return [path]
    try:
        names = sorted({Path(name).name for name in json.loads(path.read_bytes())["weight_map"].values()})
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FinerError(f"{path}: not an index of shards. Copy or download the model again.") from None
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise FinerError(f"{folder}: lacks the shard {missing[0]}. Copy or download the model again.")
    return [folder / name for name in names]


def download(name: str, others: Sequence[str]) -> Path:
    """Return the hub cache's folder of a model, with one form of its weights and those of `others` it has."""
    if name.startswith((".", "/", "~")) or Path(name).exists():
        raise FinerError(
            f"{name}: no such folder. Give the model's folder, or its name on the Hugging Face hub."
        )
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
            for file, shards in _FORMS.items():
                folder = Path(snapshot_download(name, allow_patterns=[*others, file, *shards]))
                if (folder / file).is_file():
                    break
    except Exception as error:  # the hub's client raises its own, httpx's and the OS's errors
        raise FinerError(
            f"{name}: not a folder, and the Hugging Face hub did not give it ({type(error).__name__}). "
            "Check the name, or copy the model to this host and give its folder."
        ) from None
    return folder
