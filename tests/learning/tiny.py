"""A tiny random-weight encoder, and a toy language that it can learn in seconds."""

import random

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForTokenClassification

from finer_core.text.spans import Document, Span
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.recipe import Recipe

NAMES = {
    "AGE": ["forty", "sixty", "ninety"],
    "CITY": ["oslo", "lima", "quito"],
    "DRUG": ["zelvamol", "torvexin", "quandrel"],
    "SIGN": ["fever", "cough", "rash"],
}
FILLER = ["the", "patient", "was", "seen", "with", "and", "today", "after", "no", "some"]
FOREIGN = [f"other{letter}" for letter in "abcdefghijklmnopqrst"]
RECIPE = Recipe(epochs=3, batch_size=8, learning_rate=2e-3, head_learning_rate=3e-2, dropout=0.0)


def save_encoder(folder, *, family="bert", labels=None):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *FILLER, *FOREIGN]
    words += [name for names in NAMES.values() for name in names]
    tokenizer = Tokenizer(models.WordPiece({word: n for n, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    if family == "distilbert":
        sizes = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64}
    else:
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = AutoConfig.for_model(family, vocab_size=len(words), pad_token_id=0, **sizes)
    torch.manual_seed(0)
    if labels:
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: n for n, label in enumerate(labels)}
    model = (AutoModelForTokenClassification if labels else AutoModel).from_config(config)
    model.get_input_embeddings().weight.data.normal_(std=0.2)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return open_checkpoint(folder)


def notes(count, *, seed=0, types=tuple(NAMES), mentioning=tuple(NAMES), filler=FILLER):
    """One-sentence notes that mention two of `mentioning`, annotated for `types`."""
    rng = random.Random(seed)
    documents = []
    for n in range(count):
        words = [(word, None) for word in rng.choices(filler, k=rng.randint(3, 7))]
        words += [(rng.choice(NAMES[kind]), kind) for kind in rng.choices(mentioning, k=2)]
        rng.shuffle(words)
        text, spans = "", []
        for word, kind in words:
            if kind in types:
                spans.append(Span(len(text), len(text) + len(word), kind))
            text += f"{word} "
        documents.append(Document(f"{seed}-{n}", f"{text}.", tuple(spans), frozenset(types)))
    return documents
