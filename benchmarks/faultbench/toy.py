"""A two-layer encoder with random weights, and notes in a toy language that it can learn."""

import json
import random
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from finer_core.text.spans import Document, Span

NAMES = {
    "AGE": ["forty", "sixty", "ninety"],
    "CITY": ["oslo", "lima", "quito"],
    "DRUG": ["zelvamol", "torvexin"],
}
_FILLER = ["the", "patient", "was", "seen", "with", "and", "today", "after", "no", "some"]
_WIDTH, _LAYERS, _POSITIONS = 32, 2, 128


def save_encoder(folder: Path) -> None:
    """In Hugging Face's layout, but without torch, which would cost seconds to import."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *_FILLER]
    words += [name for names in NAMES.values() for name in names]
    config = {"model_type": "bert", "vocab_size": len(words), "hidden_size": _WIDTH, "num_attention_heads": 2}
    config |= {
        "num_hidden_layers": _LAYERS,
        "intermediate_size": _WIDTH,
        "max_position_embeddings": _POSITIONS,
    }
    config |= {"type_vocab_size": 2, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "pad_token_id": 0}
    rng = np.random.default_rng(0)
    tables = {"word": (len(words), 0.2), "position": (_POSITIONS, 0.02), "token_type": (2, 0.02)}
    tensors = {
        f"embeddings.{name}_embeddings.weight": rng.normal(0, spread, (rows, _WIDTH))
        for name, (rows, spread) in tables.items()
    }
    linear = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
    linear += ["intermediate.dense", "output.dense"]
    layers = {"embeddings.LayerNorm": np.ones(_WIDTH)}
    for prefix in (f"encoder.layer.{n}" for n in range(_LAYERS)):
        layers |= {f"{prefix}.{name}": rng.normal(0, 0.02, (_WIDTH, _WIDTH)) for name in linear}
        layers |= {f"{prefix}.{name}.LayerNorm": np.ones(_WIDTH) for name in ("attention.output", "output")}
    for name, weight in layers.items():
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = weight, np.zeros(_WIDTH)
    folder.mkdir(parents=True)
    save_file({name: t.astype(np.float32) for name, t in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")


def note(rng: random.Random) -> Document:
    """One sentence with two mentions, from a patient of its own."""
    words: list[tuple[str, str | None]] = [(word, None) for word in rng.choices(_FILLER, k=rng.randint(5, 8))]
    words += [(rng.choice(NAMES[kind]), kind) for kind in rng.choices(sorted(NAMES), k=2)]
    rng.shuffle(words)
    text, spans = "", []
    for word, kind in words:
        if kind:
            spans.append(Span(len(text), len(text) + len(word), kind))
        text += f"{word} "
    name = f"{rng.getrandbits(64):x}"
    return Document(name, f"{text}.", tuple(spans), frozenset(NAMES), patient=name)
