"""Does choosing notes by the model's doubt reach the F1 of random choice with 70% of the annotated words?

    python -m benchmarks.choosing $FINER_CORPORA --out runs.jsonl \\
        {meddocan,maccrobat},seed={0,1,2},{by=random,by=random\\,share=0.7,by=doubt\\,share=0.7}

Each argument is a corpus, a `seed`, a way to choose `by`, and a `share` of the full number of words. Runs
that are already in --out are skipped.
"""

import random
import time
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.hospitals import resume, splits
from finer_core.choosing.doubts import doubts
from finer_core.choosing.likeness import SeenTexts
from finer_core.choosing.ranking import by_doubt, word_count
from finer_core.learning.batches import Example
from finer_core.learning.network import Network
from finer_core.learning.tagging import tag
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.scoring import score
from finer_core.text.spans import Document
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.model import Model, initial_model, with_types
from finer_core.weights.recipe import Recipe, for_a_new_model

_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
_FIRST_WORDS, _FULL_WORDS, _BATCHES, _SCORED_NOTES = 3_000, 12_000, 2, 80
# A run on fewer words takes more epochs, so that the last models differ in notes and not in steps.
_EPOCHS = 7


class _Site:
    """One corpus's pool of notes, whose annotations are revealed as they are chosen."""

    def __init__(self, pool: Sequence[Document], seed: int) -> None:
        self.pool, self._seed = random.Random(seed).sample(pool, len(pool)), seed
        self._base = open_checkpoint(_ENCODER)
        self._trainer = LocalTrainer(self._base, device="cpu")
        self._recipe = for_a_new_model(Recipe(), width=self._base.hidden_size)
        self.windower = self._base.windower(self._recipe.windows)
        self._models: dict[tuple[tuple[Document, ...], int], Model] = {}

    def trained(self, notes: Sequence[Document], epochs: int) -> Network:
        if (key := (tuple(notes), epochs)) not in self._models:
            types = sorted({span.type for note in notes for span in note.spans})
            model = with_types(initial_model(self._base, self._recipe), types)
            recipe = self._recipe.model_copy(update={"epochs": epochs})
            tensors = self._trainer.train(notes, model=model, teacher=None, recipe=recipe, seed=self._seed)
            self._models[key] = Model(model.labels, tensors, windows=recipe.windows)
        return self._trainer.network(self._models[key])

    def ranked(self, annotated: Sequence[Document], by: str, epochs: int) -> Iterable[Document]:
        rest = [note for note in self.pool if note not in annotated]
        texts, seen = [note.text for note in rest], SeenTexts(note.text for note in annotated)
        if by == "random":
            return (note for note in rest if seen.add_if_new(note.text))
        network, windows = self.trained(annotated, epochs), [self.windower.split(text) for text in texts]
        examples = [
            Example(window.input_ids, window.first_pieces, np.zeros_like(window.first_pieces), frozenset())
            for group in windows
            for window in group
        ]
        logits, rows = iter(network.predict(examples)), network.labels.rows(network.labels.types)
        found = [
            doubts(text, group, list(islice(logits, len(group))), rows)
            for text, group in zip(texts, windows, strict=True)
        ]
        return (rest[n] for n in by_doubt(texts, found, lambda n: seen.add_if_new(texts[n])))


@cache
def _site(corpora: Path, name: str, seed: int) -> _Site:
    return _Site(splits(corpora, name).annotated, seed)


def _words(notes: Iterable[Document]) -> int:
    return sum(word_count(note.text) for note in notes)


def _extended(notes: Sequence[Document], more: Iterable[Document], words: float) -> list[Document]:
    """Add whole notes in their order, up to the first that would pass the number of `words`."""
    notes = list(notes)
    for note in more:
        if _words([*notes, note]) > words:
            break
        notes.append(note)
    return notes


def run(spec: str, corpora: Path, *, tune: bool) -> dict[str, Any]:
    name, *pairs = spec.split(",")
    fields, started = dict(pair.split("=") for pair in pairs), time.process_time()
    site, share = _site(corpora, name, int(fields["seed"])), float(fields.get("share", 1))
    epochs, notes = round(_EPOCHS / share), _extended([], site.pool, _FIRST_WORDS)
    for words in np.linspace(_FIRST_WORDS, share * _FULL_WORDS, _BATCHES + 1)[1:]:
        notes = _extended(notes, site.ranked(notes, fields["by"], epochs), words)
    scored = (splits(corpora, name).development if tune else splits(corpora, name).test)[:_SCORED_NOTES]
    scores = score(zip(scored, tag(site.trained(notes, epochs), site.windower, scored), strict=True))
    return {
        "notes": len(notes),
        "words": _words(notes),
        "mentions": sum(len(note.spans) for note in notes),
        "micro": round(scores.micro_f1, 2),
        "macro": round(scores.macro_f1, 2),
        "cpu_seconds": round(time.process_time() - started),
    }


if __name__ == "__main__":
    resume(run, __doc__)
