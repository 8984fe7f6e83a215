"""Pack windows into the graph's inputs."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finer_core.text.decode import Logits
from finer_core.text.windows import ModelInput

Feed = dict[str, NDArray[Any]]

_LANES = 8  # rows of whole SIMD vectors are summed in one order, however wide the batch
_LEAST_COST = 16


def pack(windows: Sequence[ModelInput], *, width: int | None = None) -> Feed:
    """Return the inputs that `finer_core.export.graph` describes.

    No row is all padding: a window has a word.
    """
    ids, wanted, lengths = join(windows)
    starts = lengths.cumsum() - lengths
    width = width or -(-int(lengths.max()) // _LANES) * _LANES
    positions = np.arange(len(ids)) - starts.repeat(lengths)
    return {
        "input_ids": ids,
        "positions": positions,
        "lengths": lengths,
        # Padding repeats the window's own last token, so not even a masked cell holds another note.
        "grid": starts[:, None] + np.minimum(np.arange(width), lengths[:, None] - 1),
        "cells": positions + np.arange(0, len(windows) * width, width).repeat(lengths),
        "wanted": wanted,
    }


def join(windows: Sequence[ModelInput]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Return the ids of windows laid end to end, where each word starts in them, and each window's length."""
    tokens = [window.tokens for window in windows]
    whole = ModelInput(b"".join(tokens))
    return whole.input_ids, whole.first_pieces, np.fromiter(map(len, tokens), np.int64, len(tokens)) >> 2


def by_window(logits: Logits, wanted: NDArray[np.int64], lengths: NDArray[np.int64]) -> list[Logits]:
    """Deal the logits of joined windows' words back out to the windows."""
    return _dealt(logits, wanted.searchsorted(lengths.cumsum()).tolist())


class JoinedLogits(list[Logits | None]):
    """Each window's logits, or None where the model failed. They are pickled as one array."""

    def __reduce__(self) -> tuple[Any, ...]:
        found = [logits for logits in self if logits is not None]
        if not found or len(found) < len(self):
            return list, (list(self),)
        return _dealt, (np.concatenate(found), list(accumulate(map(len, found))))


def _dealt(logits: Logits, stops: list[int]) -> list[Logits]:
    return [logits[start:stop] for start, stop in pairwise([0, *stops])]


def fill(feed: Feed, tokens: int) -> Feed:
    """Lengthen the inputs to `tokens`, with tokens that no window attends to."""
    short = ("input_ids", "positions", "cells", "wanted")
    return feed | {
        name: np.concatenate([feed[name], np.zeros(tokens - len(feed[name]), np.int64)]) for name in short
    }


def pack_tight(windows: Sequence[ModelInput], *, tokens: int, width: int) -> Feed:
    """Return the packed graph's inputs, in shapes that depend only on `tokens` and `width`.

    Windows beyond those given are empty, and tokens beyond theirs belong to no window.
    """
    ids, positions = np.zeros((2, tokens), np.int64)
    lengths, edges = np.zeros(most_windows(tokens), np.int32), np.zeros(most_windows(tokens) + 1, np.int32)
    given, _, lengths[: len(windows)] = join(windows)
    lengths.cumsum(out=edges[1:])
    ids[: len(given)] = given
    positions[: len(given)] = np.arange(len(given)) - edges[:-1].repeat(lengths)
    real = np.arange(width, dtype=np.int32) < lengths[:, None]
    order = np.concatenate([np.flatnonzero(real), np.flatnonzero(~real)], dtype=np.int32).reshape(real.shape)
    return {"input_ids": ids, "positions": positions, "edges": edges, "order": order}


def most_windows(budget: int) -> int:
    """Return how many windows a batch of `budget` tokens can hold."""
    return max(1, budget // _LEAST_COST)


def cost(size: int) -> int:
    """Return what a window of `size` tokens takes of a batch's budget. The floor bounds the padded rows."""
    return size if size > _LEAST_COST else _LEAST_COST


def by_length(windows: Sequence[ModelInput], budget: int) -> Iterator[list[int]]:
    """Yield the indices of `windows`, in batches of similar length.

    A batch costs at most `budget` tokens, or is a single window.
    """
    batch: list[int] = []
    tokens = 0
    for n in sorted(range(len(windows)), key=lambda n: windows[n].size):
        if batch and tokens + cost(windows[n].size) > budget:
            yield batch
            batch, tokens = [], 0
        batch.append(n)
        tokens += cost(windows[n].size)
    if batch:
        yield batch
