"""Word pieces a second over one epoch: FSL against transformers' Trainer, on the same windows."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median

import numpy as np
import torch
import transformers

from finer_core.learning.batches import Example, make_examples
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import BaseCheckpoint
from finer_core.weights.model import grow, initial_model
from finer_core.weights.recipe import Recipe

_UNSCORED = -100


def measure(base: BaseCheckpoint, documents: Sequence[Document], *, repeats: int) -> dict[str, list[int]]:
    """The median, lowest and highest rate of each contender. Loading a model from disk is not timed."""
    types = sorted({span.type for document in documents for span in document.spans})
    recipe, trainer = Recipe(epochs=1), LocalTrainer(base)
    old = replace(grow(initial_model(base, recipe), types[:8]), folded=frozenset())
    model = grow(old, types[8:])
    new = [document.annotated_for(frozenset(types[8:])) for document in documents]
    examples = make_examples(documents, trainer.windower("sentences"), model.labels)
    teachers = [grow(old, ()), replace(old, folded=frozenset(types[:1]))]

    def fsl(*, cached: bool) -> float:
        if not cached:
            teachers.reverse()  # another snapshot empties the cache
        return _timed(lambda: trainer.train(new, model=model, teacher=teachers[0], recipe=recipe, seed=0))

    def plain(*, tuned: bool, count: int | None = None) -> float:
        return _trainer_epoch(base, examples[:count], len(model.labels), recipe, tuned=tuned)

    trainer.train(new[:32], model=model, teacher=teachers[0], recipe=recipe, seed=0)
    plain(tuned=False, count=32)
    contenders: dict[str, Callable[[], float]] = {
        "fsl, teacher included": lambda: fsl(cached=False),
        "fsl, teacher cached": lambda: fsl(cached=True),
        "Trainer": lambda: plain(tuned=False),
        "Trainer, grouped by length, embeddings frozen": lambda: plain(tuned=True),
    }
    pieces = sum(len(example.input_ids) for example in examples)
    rates = zip(*([pieces / epoch() for epoch in contenders.values()] for _ in range(repeats)), strict=True)
    return {
        name: [round(f(found)) for f in (median, min, max)]
        for name, found in zip(contenders, rates, strict=True)
    }


def _trainer_epoch(
    base: BaseCheckpoint, examples: Sequence[Example], labels: int, recipe: Recipe, *, tuned: bool
) -> float:
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        base.folder, num_labels=labels, dtype=torch.float32
    )
    model.base_model.embeddings.requires_grad_(not tuned)
    rows = []
    for example in examples:
        targets = np.full(len(example.input_ids), _UNSCORED)
        targets[example.positions] = example.labels
        rows.append({"input_ids": example.input_ids.tolist(), "labels": targets.tolist()})
    tokenizer = transformers.AutoTokenizer.from_pretrained(base.folder)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=recipe.batch_size,
            train_sampling_strategy="group_by_length" if tuned else "random",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=torch.cuda.is_available(),
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        return _timed(transformers.Trainer(model, arguments, collator, train_dataset=rows).train)


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start
