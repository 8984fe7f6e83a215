"""Read a checkpoint through torch and transformers: `python -m finer_core.weights.converting FOLDER [OUT]`.

With OUT, it writes the checkpoint there in the plain form that FINER reads. Without, it prints the tokenizer.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from finer_core.errors import FinerError
from finer_core.programs import as_program
from finer_core.weights.checkpoint import MODEL_FILES, OTHER_TOKENIZER_FILES, WEIGHTS, BaseCheckpoint
from finer_core.weights.sources import weight_files


def load_tokenizer(folder: Path, names: Iterable[str]) -> str:
    """Return the tokenizer that transformers makes of these files of `folder`, as JSON."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as view:
        for name in names:
            if (folder / name).is_file():
                Path(view, name).symlink_to((folder / name).absolute())
        try:
            loaded = AutoTokenizer.from_pretrained(view, trust_remote_code=False, local_files_only=True)
            backend = loaded.backend_tokenizer
        except Exception as error:  # transformers raises its dependencies' errors as they come
            raise FinerError(
                f"transformers makes no fast tokenizer of its files ({type(error).__name__}). Copy or "
                "download the model again, or choose one that has a tokenizer.json."
            ) from None
    # Given no vocabulary, transformers makes a tokenizer of the special tokens alone.
    if backend.get_vocab_size() <= len(loaded.all_special_tokens):
        raise FinerError("it has no tokenizer.json or vocabulary. Copy or download the model again.")
    return str(backend.to_str())


def convert(source: Path, out: Path) -> None:
    """Write the checkpoint in `source` to the new folder `out`, with one weights file and no pickle."""
    out.mkdir()
    for name in MODEL_FILES:
        if (source / name).is_file():
            shutil.copyfile(source / name, out / name)
    if not BaseCheckpoint(source).has_whole_tokenizer:
        tokenizer = load_tokenizer(source, (*MODEL_FILES, *OTHER_TOKENIZER_FILES))
        (out / "tokenizer.json").write_text(tokenizer, encoding="utf-8")
        # Its settings are in tokenizer.json now, and the class that it names might build another.
        generic = {"tokenizer_class": "PreTrainedTokenizerFast"}
        path = out / "tokenizer_config.json"
        settings = json.loads(path.read_bytes()) if path.exists() else {}
        path.write_text(json.dumps(settings | generic, sort_keys=True), encoding="utf-8")
    if not (out / WEIGHTS).exists():
        from safetensors.torch import save_file

        tensors = {name: t for path in weight_files(source) for name, t in _tensors(path).items()}
        save_file(tensors, out / WEIGHTS, metadata={"format": "pt"})


def _tensors(path: Path) -> dict[str, Any]:
    import torch
    from safetensors.torch import load_file

    try:
        safe = path.suffix == ".safetensors"
        stored = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
        return {name: tensor.detach().contiguous().clone() for name, tensor in stored.items()}
    except Exception:  # unpickling can raise anything
        raise FinerError(
            f"{path.name} is damaged, or holds more than tensors, and FINER runs no code from a model. Get "
            "another copy, in safetensors if there is one."
        ) from None


def main(folder: str, out: str = "") -> None:
    """Convert `folder` to `out`, or print its tokenizer."""
    if out:
        convert(Path(folder), Path(out))
    else:
        sys.modules["torch"] = None  # type: ignore[assignment]  # transformers then loads in a third of the time
        print(load_tokenizer(Path(folder), MODEL_FILES))


if __name__ == "__main__":
    as_program(main)
