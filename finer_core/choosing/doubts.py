"""How unsure a model is of each different word of a note."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from finer_core.text.decode import Logits, softmax
from finer_core.text.windows import Window


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Doubts:
    """The hash of each different word of a note, in lower case, and the model's greatest doubt about it."""

    words: NDArray[np.uint32]
    doubt: NDArray[np.float32]


def doubts(text: str, windows: Sequence[Window], logits: Sequence[Logits], rows: Sequence[int]) -> Doubts:
    """Measure a word's doubt as the probability that its likeliest label is wrong.

    `rows` are the labels of the types that matter. All the others count as one, together with O.
    """
    if not windows:
        return Doubts(np.empty(0, np.uint32), np.empty(0, np.float32))
    kept = np.concatenate([each[window.keep] for window, each in zip(windows, logits, strict=True)])
    wanted = softmax(kept.astype(np.float32))[:, rows]
    doubt = 1 - np.maximum(wanted.max(axis=1), 1 - wanted.sum(axis=1))
    hashes = [
        zlib.crc32(text[start:end].casefold().encode())
        for window in windows
        for start, end in window.words[window.keep].tolist()
    ]
    words, which = np.unique(np.array(hashes, np.uint32), return_inverse=True)
    greatest = np.zeros(len(words), np.float32)
    np.maximum.at(greatest, which, doubt)
    return Doubts(words, greatest)
