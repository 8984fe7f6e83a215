"""Small models whose answers are known, made without torch."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import BertWordPieceTokenizer

from finer_core.export.huggingface import import_classifier
from finer_core.release.store import ReleaseStore
from finer_core.weights.checkpoint import open_checkpoint

TAGS = ["B-NAME", "O", "I-DRUG", "B-DRUG", "I-NAME"]  # not FINER's order
KNOWN = {
    "Oriel": "B-NAME",
    "Zoe": "B-NAME",
    "Vask": "I-NAME",
    "Quorn": "B-NAME",
    "Co": "B-DRUG",
    "-": "I-DRUG",
    "Zelvamol": "I-DRUG",
    "torvexin": "B-DRUG",
}
_CHARACTERS = [*string.ascii_letters, *string.digits, *string.punctuation, "\u0301"]
VOCABULARY = list(
    dict.fromkeys(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "word", "Stable", *KNOWN, *_CHARACTERS]
        + [f"##{character}" for character in _CHARACTERS]
    )
)


def save_lexicon_model(folder, known=KNOWN, *, tags=TAGS, hidden=64, layers=1, noise=0.02, head_noise=0.05):
    """A BERT that tags each word by its first piece. Small random layers let context move the scores."""
    rng = np.random.default_rng(0)

    def random(*shape, scale=noise):
        return (rng.standard_normal(shape) * scale * (64 / hidden) ** 0.5).astype(np.float32)

    words = random(len(VOCABULARY), hidden)
    words[np.arange(len(words)), [tags.index(known.get(piece, "O")) for piece in VOCABULARY]] += 4
    tensors = {
        "embeddings.word_embeddings.weight": words,
        "embeddings.position_embeddings.weight": random(512, hidden),
        "embeddings.token_type_embeddings.weight": random(2, hidden),
    }
    norms = ["embeddings.LayerNorm"]
    for prefix in (f"encoder.layer.{n}" for n in range(layers)):
        norms += [f"{prefix}.attention.output.LayerNorm", f"{prefix}.output.LayerNorm"]
        square = ("self.query", "self.key", "self.value", "output.dense")
        shapes = {f"attention.{name}": (hidden, hidden) for name in square}
        shapes |= {"intermediate.dense": (4 * hidden, hidden), "output.dense": (hidden, 4 * hidden)}
        for name, shape in shapes.items():
            tensors |= {f"{prefix}.{name}.weight": random(*shape), f"{prefix}.{name}.bias": random(shape[0])}
    for name in norms:
        tensors |= {
            f"{name}.weight": np.ones(hidden, np.float32),
            f"{name}.bias": np.zeros(hidden, np.float32),
        }
    tensors = {f"bert.{name}": tensor for name, tensor in tensors.items()}
    head = np.eye(len(tags), hidden, dtype=np.float32) * 6 / hidden**0.5
    tensors["classifier.weight"] = head + random(len(tags), hidden, scale=head_noise)
    tensors["classifier.bias"] = np.zeros(len(tags), np.float32)
    config = {
        "model_type": "bert",
        "architectures": ["BertForTokenClassification"],
        "vocab_size": len(VOCABULARY),
        "hidden_size": hidden,
        "intermediate_size": 4 * hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 64 if hidden > 64 else 2,
        "id2label": dict(enumerate(tags)),
    }
    folder.mkdir(parents=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    pieces = BertWordPieceTokenizer({piece: n for n, piece in enumerate(VOCABULARY)}, lowercase=False)
    pieces.save(str(folder / "tokenizer.json"))
    return open_checkpoint(folder)


def lexicon_release(folder, version="1", *arguments, **options):
    """A release in the store `folder`/store, not promoted."""
    checkpoint = save_lexicon_model(folder / f"model-{version}", *arguments, **options)
    return import_classifier(checkpoint, ReleaseStore(folder / "store"), version)


def found(text, entities):
    return [(entity.type, text[entity.start : entity.end]) for entity in entities]
