"""Decode the model's logits into entities."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.spans import Entity
from finer_core.text.windows import Window

Logits = NDArray[np.float32]

# What it costs, in log probability, for an I to follow O and to follow another type.
_STRICT = (-np.inf, -np.inf)
_LENIENT = (0.0, np.log(0.1))


def decode(
    windows: Sequence[Window],
    logits_per_window: Sequence[Logits],
    labels: Labels,
    *,
    folded: frozenset[str] = frozenset(),
    inside_begins: bool = False,
) -> list[Entity]:
    """Return the entities of one note, sorted and disjoint, from each window's (words, labels) logits.

    Each window takes its likeliest valid BIO path that continues the previous window's. With `inside_begins`,
    for models that may have learned IO or IOB1 tags, an I may also open an entity.
    """
    if not windows:
        return []
    kept = [logits[window.keep] for window, logits in zip(windows, logits_per_window, strict=True)]
    probabilities = softmax(np.concatenate(kept, dtype=np.float32))
    if folded_rows := labels.rows(folded):
        probabilities[:, OUTSIDE] += probabilities[:, folded_rows].sum(axis=1)
        probabilities[:, folded_rows] = 0
    rows = probabilities.argmax(axis=1)
    stray = _stray(rows, np.concatenate([[OUTSIDE], rows[:-1]]))
    if stray.any():
        costs = _LENIENT if inside_begins else _STRICT
        _repair(rows, probabilities, [len(logits) for logits in kept], stray, costs)
        rows[_stray(rows, np.concatenate([[OUTSIDE], rows[:-1]]))] -= 1
    words = np.concatenate([window.words[window.keep] for window in windows])
    return _entities(rows, probabilities, words, labels)


def softmax(logits: Logits) -> Logits:
    """Return each row's probabilities, as a new array."""
    probabilities: Logits = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def _stray(rows: NDArray[np.intp], before: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return a mask of where an I follows neither the B nor the I of its type."""
    return np.asarray((rows != OUTSIDE) & (rows % 2 == 0) & (before != rows) & (before != rows - 1))


def _repair(
    rows: NDArray[np.intp],
    probabilities: Logits,
    sizes: list[int],
    stray: NDArray[np.bool_],
    costs: tuple[float, float],
) -> None:
    """Search again only in windows with a stray I: anywhere else the argmax already is the best path."""
    start = 0
    for size in sizes:
        stop = start + size
        if stray[start:stop].any():
            before = int(rows[start - 1]) if start else OUTSIDE
            rows[start:stop] = _viterbi(probabilities[start:stop], before, *costs)
            if stop < len(rows):
                stray[stop : stop + 1] = _stray(rows[stop : stop + 1], rows[stop - 1 : stop])
        start = stop


def _viterbi(probabilities: Logits, before: int, after_outside: float, after_other: float) -> list[int]:
    # The floor keeps a path open when every valid label has underflowed to zero; O then wins the tie.
    scores = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64)
    previous = np.full(scores.shape[1], -np.inf)
    previous[before] = 0
    for best in scores:
        anywhere = previous.max()
        opening = max(previous[OUTSIDE] + after_outside, anywhere + after_other)
        best[OUTSIDE] += anywhere
        best[1::2] += anywhere
        best[2::2] += np.maximum(np.maximum(previous[1::2], previous[2::2]), opening)
        previous = best
    path = [int(previous.argmax())]
    for best in scores[-2::-1]:
        if (row := path[-1]) != OUTSIDE and row % 2 == 0:
            step = np.full(len(best), after_other)
            step[[OUTSIDE, row - 1, row]] = after_outside, 0, 0
            best += step
        path.append(int(best.argmax()))
    return path[::-1]


def _entities(
    rows: NDArray[np.intp], probabilities: Logits, words: NDArray[np.int64], labels: Labels
) -> list[Entity]:
    marked = np.flatnonzero(rows)
    if not len(marked):
        return []
    kinds = (rows[marked] - 1) // 2
    mass = probabilities[marked, 1 + 2 * kinds] + probabilities[marked, 2 + 2 * kinds]
    firsts = np.flatnonzero(rows[marked] % 2)
    stops = np.append(firsts[1:], len(marked))
    scores = np.minimum(np.add.reduceat(mass, firsts) / (stops - firsts), 1, dtype=np.float32)
    columns = (words[marked[firsts], 0], words[marked[stops - 1], 1], kinds[firsts], scores)
    return [
        Entity(start, end, labels.types[kind], score)
        for start, end, kind, score in zip(*(column.tolist() for column in columns), strict=True)
    ]
