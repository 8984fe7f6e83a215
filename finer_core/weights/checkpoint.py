"""A pretrained encoder in Hugging Face's folder layout, read without torch."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer
from tokenizers.processors import RobertaProcessing

from finer_core.errors import FinerError
from finer_core.files import atomic_path, cache_folder, file_hash, locked
from finer_core.programs import run_module
from finer_core.records import canonical, sha256_hex
from finer_core.text.windows import MAX_TOKENS, Windower, WindowLayout
from finer_core.weights.families import FAMILIES, Family
from finer_core.weights.families import Weights as Weights
from finer_core.weights.sources import download, weight_files

HEAD_WEIGHT = "classifier.weight"
HEAD_BIAS = "classifier.bias"
# Keys of config.json.
PUBLIC_START, STRICT_BIO, WINDOWS = "finer_public_start", "finer_strict_bio", "finer_windows"

WEIGHTS = "model.safetensors"
MODEL_FILES = (
    "config.json",
    WEIGHTS,
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
"""The files that a charter pins. A checkpoint that needs others is converted to these."""
OTHER_TOKENIZER_FILES = (
    "added_tokens.json",
    "special_tokens_map.json",
    "spm.model",
    "sentencepiece.bpe.model",
)

_CONVERTER = "finer_core.weights.converting"
_PARAMETER = re.compile(r"([^.]+)\..*(?:weight|bias)")


@dataclass(frozen=True)
class BaseCheckpoint:
    """A pretrained model's folder, whose files are read when they are first needed."""

    folder: Path
    _windowers: dict[WindowLayout, Windower] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json. Raises FinerError if that is not a JSON object."""
        path = self.folder / "config.json"
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise FinerError(f"{path}: not a JSON object. Copy or download the model again.") from None

    @property
    def family(self) -> Family:
        """What sets this kind of encoder apart."""
        return FAMILIES[self.config["model_type"]]

    @property
    def max_tokens(self) -> int:
        """The length of the longest window that FINER gives this encoder."""
        positions = int(self.config.get("max_position_embeddings", 512))
        return min(MAX_TOKENS, positions - self.family.first_position(self.config))

    def windower(self, layout: WindowLayout) -> Windower:
        """Return what cuts notes for a model of this base that reads windows of `layout`."""
        if layout not in self._windowers:
            self._windowers[layout] = Windower(
                self.tokenizer(layout), layout=layout, max_tokens=self.max_tokens
            )
        return self._windowers[layout]

    def tokenizer(self, layout: WindowLayout) -> str:
        """Return the tokenizer as JSON: for context windows, as transformers would load it."""
        return self._configured_tokenizer if self.follows_tokenizer_config(layout) else self.tokenizer_json

    def follows_tokenizer_config(self, layout: WindowLayout) -> bool:
        """Return whether transformers loads the tokenizer. For sentences it does not, as in 0.1.0."""
        return layout == "context" and (self.folder / "tokenizer_config.json").is_file()

    @cached_property
    def _configured_tokenizer(self) -> str:
        failure = f"{self.folder}: its tokenizer cannot be loaded"
        return run_module(_CONVERTER, self.folder, needs=("transformers",), failure=failure)

    @property
    def has_whole_tokenizer(self) -> bool:
        """Whether the files that a charter pins hold all of the vocabulary."""
        if not any((self.folder / name).is_file() for name in ("tokenizer.json", "vocab.txt", "vocab.json")):
            return not any((self.folder / name).is_file() for name in OTHER_TOKENIZER_FILES)
        if not (added := self.folder / "added_tokens.json").is_file():
            return True
        try:
            return set(json.loads(added.read_bytes())) <= set(
                Tokenizer.from_str(self.tokenizer_json).get_vocab()
            )
        except Exception:  # the tokenizers library raises nothing more specific; converting names the cause
            return False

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
        if not (self.folder / "vocab.txt").is_file():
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
        path = self.folder / WEIGHTS
        try:
            with safe_open(path, "numpy") as file:
                kinds = {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
            if "BF16" in kinds:
                import ml_dtypes  # noqa: F401  (teaches numpy bfloat16, and is slow to import)
            stored = load_file(path)
        except SafetensorError:
            raise FinerError(f"{path}: damaged or cut short. Copy or download the model again.") from None
        family = self.family
        tensors = family.neck(self.config) if family.neck else {}
        for key, tensor in stored.items():
            name = key.removeprefix(f"{family.prefix}.")
            name = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
                "LayerNorm.beta", "LayerNorm.bias"
            )
            if (found := _PARAMETER.fullmatch(name)) and found[1] in (*family.roots, "classifier"):
                tensors[name] = tensor.astype(np.float32, copy=False)
        return tensors

    def digest(self) -> str:
        """Return the hash that a charter pins, over every file that FINER reads from the folder."""
        paths = (self.folder / name for name in MODEL_FILES)
        return sha256_hex(canonical({path.name: file_hash(path) for path in paths if path.exists()}))


def open_checkpoint(name: str | Path, *, pinned: str | None = None) -> BaseCheckpoint:
    """Open a folder, or a model of the Hugging Face hub, which is downloaded unless it is in the cache.

    Pickles, shards and other vocabulary files are converted, once, unless the folder is `pinned` as it is.
    """
    small = [file for file in (*MODEL_FILES, *OTHER_TOKENIZER_FILES) if file != WEIGHTS]
    folder = Path(name) if Path(name).is_dir() else download(str(name), small)
    if not (folder / "config.json").is_file():
        raise FinerError(
            f"{name}: has no config.json. FINER reads what transformers' save_pretrained() saves."
        )
    checkpoint, weights = BaseCheckpoint(folder), weight_files(folder)
    config = checkpoint.config
    if str(config.get("model_type")) not in FAMILIES:
        raise FinerError(
            f"{name}: its model_type is {config.get('model_type')!r}. "
            f"Choose a model of one of these families: {', '.join(FAMILIES)}."
        )
    if weights == [folder / WEIGHTS] and (checkpoint.has_whole_tokenizer or checkpoint.digest() == pinned):
        return checkpoint
    read = [path for path in (*weights, *(folder / file for file in small)) if path.is_file()]
    plain = cache_folder("checkpoints-1") / sha256_hex(canonical({p.name: file_hash(p) for p in read}))[:24]
    with locked(plain.parent / ".convert.lock"):
        if not plain.exists():
            with atomic_path(plain) as partial:
                failure = f"{name} could not be converted"
                run_module(_CONVERTER, folder, partial, needs=("torch", "transformers"), failure=failure)
    return BaseCheckpoint(plain)
