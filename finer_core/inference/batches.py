"""Pack windows into the graph's inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finer_core.text.windows import Window

Feed = dict[str, NDArray[Any]]

_LANES = 8  # rows of whole SIMD vectors are summed in one order, however wide the batch
_LEAST_COST = 16


def pack(windows: Sequence[Window], *, width: int | None = None) -> Feed:
    """Return the inputs that `finer_core.export.graph` describes.

    No row is all padding: a window has a word.
    """
    lengths = np.array([len(window.input_ids) for window in windows])
    starts = lengths.cumsum() - lengths
    width = width or -(-int(lengths.max()) // _LANES) * _LANES
    positions = np.arange(lengths.sum()) - starts.repeat(lengths)
    words = [len(window.first_pieces) for window in windows]
    return {
        "input_ids": np.concatenate([window.input_ids for window in windows]),
        "positions": positions,
        "lengths": lengths,
        # Padding repeats the window's own last token, so not even a masked cell holds another note.
        "grid": starts[:, None] + np.minimum(np.arange(width), lengths[:, None] - 1),
        "cells": positions + np.arange(0, len(windows) * width, width).repeat(lengths),
        "wanted": np.concatenate([window.first_pieces for window in windows]) + starts.repeat(words),
    }


def fill(feed: Feed, tokens: int) -> Feed:
    """Lengthen the inputs to `tokens`, with tokens that no window attends to."""
    short = ("input_ids", "positions", "cells", "wanted")
    return feed | {
        name: np.concatenate([feed[name], np.zeros(tokens - len(feed[name]), np.int64)]) for name in short
    }


def pack_tight(windows: Sequence[Window], *, tokens: int, width: int) -> Feed:
    """Return the packed graph's inputs, in shapes that depend only on `tokens` and `width`.

    Windows beyond those given are empty, and tokens beyond theirs belong to no window.
    """
    lengths = np.zeros(most_windows(tokens), np.int32)
    lengths[: len(windows)] = [len(window.input_ids) for window in windows]
    edges = np.concatenate([[0], lengths.cumsum()], dtype=np.int32)
    ids, positions = np.zeros((2, tokens), np.int64)
    ids[: edges[-1]] = np.concatenate([window.input_ids for window in windows])
    positions[: edges[-1]] = np.arange(edges[-1]) - edges[:-1].repeat(lengths)
    empty = np.arange(width) >= lengths[:, None]
    order = np.argsort(empty, axis=None, kind="stable").astype(np.int32).reshape(empty.shape)
    return {"input_ids": ids, "positions": positions, "edges": edges, "order": order}


def most_windows(budget: int) -> int:
    """Return how many windows a batch of `budget` tokens can hold."""
    return max(1, budget // _LEAST_COST)


def cost(window: Window) -> int:
    """Return what a window takes of a batch's token budget. The floor bounds the number of padded rows."""
    return max(len(window.input_ids), _LEAST_COST)


def by_length(windows: Sequence[Window], budget: int) -> Iterator[list[int]]:
    """Yield the indices of `windows`, in batches of similar length.

    A batch costs at most `budget` tokens, or is a single window.
    """
    batch: list[int] = []
    tokens = 0
    for n in sorted(range(len(windows)), key=lambda n: len(windows[n].input_ids)):
        if batch and tokens + cost(windows[n]) > budget:
            yield batch
            batch, tokens = [], 0
        batch.append(n)
        tokens += cost(windows[n])
    if batch:
        yield batch
