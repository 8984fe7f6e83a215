"""Windows of annotated text, and batches of them. A token is the first piece of a word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from finer_core.learning.hardware import Hardware
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.spans import Document
from finer_core.text.windows import Window, Windower, word_labels
from finer_core.weights.recipe import Recipe

_INFERENCE_PIECES = 4096
_SENTENCE_WORDS = 20
# Lengths are stretched at random by up to this factor before sorting, so batch mates change between epochs.
_LENGTH_JITTER = 0.08


@dataclass(frozen=True, eq=False)
class Example:
    """One window for training. `positions` and `labels` have an entry for each token that it answers for."""

    input_ids: NDArray[np.int64] = field(repr=False)
    positions: NDArray[np.int64]
    labels: NDArray[np.int64]
    coverage: frozenset[str]


@dataclass(frozen=True)
class Batch:
    """S padded windows of T pieces, which hold N tokens, for a head of C labels."""

    examples: Sequence[Example]
    input_ids: Tensor  # [S, T]
    present: Tensor  # [S, T], false on padding
    positions: Tensor  # [N], into the flattened [S * T]
    sentence: Tensor  # [N], each token's window
    labels: Tensor  # [N]
    covered: Tensor  # [N, C], the rows of the types that were looked for in the token's document

    @property
    def annotated(self) -> Tensor:
        """A mask of shape [N], true on the tokens inside a marked span."""
        return self.labels != OUTSIDE


def make_examples(documents: Sequence[Document], windower: Windower, labels: Labels) -> list[Example]:
    """Cut documents as the tagger does. Spans of types that `labels` lacks become uncovered O."""
    return [
        make_example(window, document, labels)
        for document in documents
        for window in windower.split(document.text)
    ]


def make_example(window: Window, document: Document, labels: Labels) -> Example:
    """Label the words that `window` keeps, from the document's spans."""
    rows = word_labels(window, document.spans, labels)
    return Example(window.input_ids, window.first_pieces[window.keep], rows[window.keep], document.types)


def collate(examples: Sequence[Example], labels: Labels, hardware: Hardware, *, pad_id: int) -> Batch:
    """Pad examples to the longest one's length, and move them to the device as a batch."""
    width = max(len(example.input_ids) for example in examples)
    pieces = np.zeros((2, len(examples), width), np.int64)
    pieces[0] = pad_id
    covered = np.zeros((len(examples), len(labels)), bool)
    for n, example in enumerate(examples):
        pieces[0, n, : len(example.input_ids)] = example.input_ids
        pieces[1, n, : len(example.input_ids)] = 1
        covered[n, labels.rows(example.coverage)] = True
    sentence = np.repeat(np.arange(len(examples)), [len(example.positions) for example in examples])
    positions = np.concatenate([example.positions for example in examples]) + sentence * width
    targets = np.concatenate([example.labels for example in examples])
    grid, tokens = hardware.put(pieces), hardware.put(np.stack([positions, sentence, targets]))
    return Batch(
        examples, grid[0], grid[1].bool(), tokens[0], tokens[1], tokens[2], hardware.put(covered[sentence])
    )


def step_size(examples: Sequence[Example], recipe: Recipe) -> int:
    """Return the windows in one step: `batch_size` sentences, or as many words in longer windows."""
    if recipe.windows == "sentences":
        return recipe.batch_size
    words = sum(len(example.positions) for example in examples) / len(examples)
    return max(1, round(recipe.batch_size * min(1, _SENTENCE_WORDS / words)))


def shuffled_batches(
    pools: Sequence[Sequence[Example]], *, size: int, epochs: int, random: np.random.Generator
) -> list[list[Example]]:
    """Return every step's batch: examples of like lengths from one pool, shuffled within each epoch."""
    steps = []
    for _ in range(epochs):
        epoch = [batch for pool in pools if pool for batch in _by_length(pool, size, random)]
        steps += [epoch[n] for n in random.permutation(len(epoch))]
    return steps


def _by_length(examples: Sequence[Example], size: int, random: np.random.Generator) -> list[list[Example]]:
    lengths = np.array([len(example.input_ids) for example in examples])
    order = np.argsort(lengths * random.uniform(1, 1 + _LENGTH_JITTER, len(lengths)), kind="stable")
    return [[examples[n] for n in group] for group in np.array_split(order, -(-len(order) // size))]


def sorted_batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Yield large batches with little padding, for work without gradients."""
    batch: list[Example] = []
    for example in sorted(examples, key=lambda example: len(example.input_ids)):
        if batch and (len(batch) + 1) * len(example.input_ids) > _INFERENCE_PIECES:
            yield batch
            batch = []
        batch.append(example)
    if batch:
        yield batch
