"""A pretrained BERT-family model in Hugging Face's folder layout, read without torch."""

import json
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer
from tokenizers.processors import RobertaProcessing

from finer_core.errors import FinerError
from finer_core.files import file_hash
from finer_core.records import canonical, sha256_hex

Weights = dict[str, NDArray[np.float32]]

HEAD_WEIGHT = "classifier.weight"
HEAD_BIAS = "classifier.bias"
PUBLIC_START = "finer_public_start"  # a key of config.json
FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")

MODEL_FILES = (
    "config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
_PREFIX = re.compile(r"^(bert|distilbert|roberta)\.")
_KEPT = re.compile(r"^(embeddings|encoder|transformer|classifier)\..*\.?(weight|bias)$")


@dataclass(frozen=True)
class BaseCheckpoint:
    """A pretrained model's folder, whose files are read when they are first needed."""

    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json. Raises FinerError if that is not a JSON object."""
        path = self.folder / "config.json"
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise FinerError(f"{path}: not a JSON object. Copy or download the model again.") from None

    @cached_property
    def tokenizer_json(self) -> str:
        """The text of tokenizer.json, or its equivalent built from an older model's vocabulary files."""
        if (self.folder / "tokenizer.json").is_file():
            return (self.folder / "tokenizer.json").read_text(encoding="utf-8")
        try:
            return self._older_tokenizer()
        except Exception:  # the tokenizers library raises nothing more specific
            raise FinerError(
                f"{self.folder}: has neither tokenizer.json nor a readable vocabulary. Load the model's "
                "tokenizer with transformers, and save_pretrained() it into this folder."
            ) from None

    def _older_tokenizer(self) -> str:
        """Build what tokenizer.json would hold from the files that came before it."""
        if self.config["model_type"] == "roberta":
            pairs = ByteLevelBPETokenizer(str(self.folder / "vocab.json"), str(self.folder / "merges.txt"))
            closing, opening = ((token, pairs.token_to_id(token)) for token in ("</s>", "<s>"))
            pairs.post_processor = RobertaProcessing(closing, opening)
            return str(pairs.to_str())
        path = self.folder / "tokenizer_config.json"
        options = json.loads(path.read_bytes()) if path.is_file() else {}
        pieces = BertWordPieceTokenizer(
            str(self.folder / "vocab.txt"),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
        )
        return str(pieces.to_str())

    @property
    def hidden_size(self) -> int:
        """The length of a token's feature vector, which DistilBERT's config calls `dim`."""
        return int(self.config.get("hidden_size") or self.config["dim"])

    @property
    def is_public_start(self) -> bool:
        """Whether this is a tagger that was trained for a federation to go on from, head and all."""
        return self.config.get(PUBLIC_START) is True

    def tensors(self) -> Weights:
        """Read the encoder's tensors and any token head as float32, named as in transformers' bare model."""
        path = self.folder / "model.safetensors"
        try:
            with safe_open(path, "numpy") as file:
                kinds = {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            if "BF16" in kinds:
                import ml_dtypes  # noqa: F401  (teaches numpy bfloat16, and is slow to import)
            stored = load_file(path)
        except SafetensorError:
            raise FinerError(f"{path}: damaged or cut short. Copy or download the model again.") from None
        renamed = {_plain_name(name): tensor for name, tensor in stored.items()}
        return {name: t.astype(np.float32, copy=False) for name, t in renamed.items() if _KEPT.match(name)}

    def digest(self) -> str:
        """Return the hash that a charter pins, over every file that FINER reads from the folder."""
        paths = (self.folder / name for name in MODEL_FILES)
        return sha256_hex(canonical({path.name: file_hash(path) for path in paths if path.exists()}))


def open_checkpoint(name: str | Path) -> BaseCheckpoint:
    """Open a folder, or a model of the Hugging Face hub, which is downloaded unless it is in the cache."""
    folder = Path(name) if Path(name).is_dir() else _download(str(name))
    for needed in ("config.json", "model.safetensors"):
        if not (folder / needed).is_file():
            raise FinerError(
                f"{name}: has no {needed}. FINER reads models saved by transformers' save_pretrained() as "
                "safetensors, never as pickles."
            )
    checkpoint = BaseCheckpoint(folder)
    if checkpoint.config.get("model_type") not in FAMILIES:
        raise FinerError(
            f"{name}: its model_type is {checkpoint.config.get('model_type')!r}. "
            f"Choose a model of one of these families: {', '.join(FAMILIES)}."
        )
    return checkpoint


def _download(name: str) -> Path:
    if name.startswith((".", "/", "~")) or Path(name).exists():
        raise FinerError(
            f"{name}: no such folder. Give the model's folder, or its name on the Hugging Face hub."
        )
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=list(MODEL_FILES)))
    except Exception as error:  # the hub's client raises its own, httpx's and the OS's errors
        raise FinerError(
            f"{name}: not a folder, and the Hugging Face hub did not give it ({type(error).__name__}). "
            "Check the name, or copy the model to this host and give its folder."
        ) from None


def _plain_name(name: str) -> str:
    name = _PREFIX.sub("", name)
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")
