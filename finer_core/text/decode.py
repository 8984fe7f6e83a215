"""Decode the model's logits into entities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.spans import Entity
from finer_core.text.windows import Window

Logits = NDArray[np.float32]

# What it costs, in log probability, for an I to follow O and to follow another type.
_STRICT = (-np.inf, -np.inf)
_LENIENT = (0.0, np.log(0.1))


class _Marked(NamedTuple):
    """Words that are in entities: each one's label, the probability of its type, and its offsets."""

    rows: NDArray[np.intp]
    mass: NDArray[np.float32]
    words: NDArray[np.int64]

    def part(self, which: slice) -> "_Marked":
        return _Marked(self.rows[which], self.mass[which], self.words[which])


def decode(
    windows: Sequence[Window],
    logits_per_window: Sequence[Logits],
    labels: Labels,
    *,
    folded: frozenset[str] = frozenset(),
    inside_begins: bool = False,
) -> list[Entity]:
    """Return the entities of one note, sorted and disjoint, from each window's (words, labels) logits."""
    decoder = Decoder(labels, folded=folded, inside_begins=inside_begins)
    return decoder.feed(windows, logits_per_window, last=True)


class Decoder:
    """Decodes one note, some windows at a time. How they are grouped changes no entity.

    Each window takes its likeliest valid BIO path that continues the previous window's. With `inside_begins`,
    for models that may have learned IO or IOB1 tags, an I may also open an entity.
    """

    def __init__(
        self, labels: Labels, *, folded: frozenset[str] = frozenset(), inside_begins: bool = False
    ) -> None:
        self._labels, self._folded = labels, labels.rows(folded) if folded else []
        self._costs = _LENIENT if inside_begins else _STRICT
        self._before = OUTSIDE  # the row of the last word so far
        self._open: list[_Marked] = []  # the words of an entity that the next window may continue

    def feed(
        self, windows: Sequence[Window], logits_per_window: Sequence[Logits], *, last: bool
    ) -> list[Entity]:
        """Take the note's next windows, and return the entities that are now known to be complete."""
        if windows:
            self._open.append(marked := self._mark(windows, logits_per_window))
            if not last and self._before != OUTSIDE and not (marked.rows % 2).any():
                return []
        elif not (last and self._open):
            return []
        parts, self._open = self._open, []
        marked = _Marked(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]
        if not last and self._before != OUTSIDE:
            begin = np.flatnonzero(marked.rows % 2)[-1]
            self._open = [marked.part(slice(begin, None))]
            marked = marked.part(slice(begin))
        return _entities(marked, self._labels)

    def _mark(self, windows: Sequence[Window], logits_per_window: Sequence[Logits]) -> _Marked:
        kept = [logits[window.keep] for window, logits in zip(windows, logits_per_window, strict=True)]
        logits = np.concatenate(kept, dtype=np.float32)
        rows = logits.argmax(axis=1)
        if self._folded:  # O only gains by folding, so a word that is O stays so
            rows[rows != OUTSIDE] = self._probabilities(logits[rows != OUTSIDE]).argmax(axis=1)
        stray = _stray(rows, np.concatenate([[self._before], rows[:-1]]))
        if stray.any():
            sizes = [len(part) for part in kept]
            _repair(rows, self._before, self._probabilities(logits), sizes, stray, self._costs)
            rows[_stray(rows, np.concatenate([[self._before], rows[:-1]]))] -= 1
        self._before = int(rows[-1])
        marked = rows.nonzero()[0]
        probabilities, each, begins = (
            self._probabilities(logits[marked]),
            np.arange(len(marked)),
            (rows[marked] - 1) | 1,
        )
        mass = probabilities[each, begins] + probabilities[each, begins + 1]
        words = np.concatenate([window.words[window.keep] for window in windows])
        return _Marked(rows[marked], mass, words[marked])

    def _probabilities(self, logits: Logits) -> Logits:
        probabilities = softmax(logits)
        if self._folded:
            probabilities[:, OUTSIDE] += probabilities[:, self._folded].sum(axis=1)
            probabilities[:, self._folded] = 0
        return probabilities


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
    before: int,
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
            before = int(rows[start - 1]) if start else before
            _search(
                rows[start:stop], before, probabilities[start:stop], stray[start:stop].nonzero()[0], costs
            )
            if stop < len(rows):
                stray[stop : stop + 1] = _stray(rows[stop : stop + 1], rows[stop - 1 : stop])
        start = stop


def _search(
    rows: NDArray[np.intp],
    before: int,
    probabilities: Logits,
    strays: NDArray[np.intp],
    costs: tuple[float, float],
) -> None:
    """Make a window's `rows` its best path, searching only around the strays.

    Turning each stray into a B gives a valid path, so the best one gives up no more than that does. A word
    whose O or B leads by more keeps it, and as those may follow anything, such words fence the search in.
    """
    # The floor keeps a path open when every valid label has underflowed to zero; O then wins the tie.
    scores = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny), dtype=np.float64)
    most = (scores[strays, rows[strays]] - scores[strays, rows[strays] - 1]).sum()
    second, best = np.sort(scores, axis=1)[:, -2:].T
    settled = np.flatnonzero((best - second > most) & ((rows == OUTSIDE) | (rows % 2 == 1)))
    fences = [-1, *settled.tolist(), len(rows)]
    for gap in set(settled.searchsorted(strays).tolist()):
        start, stop = fences[gap] + 1, fences[gap + 1]
        rows[start:stop] = _viterbi(scores[start:stop], int(rows[start - 1]) if start else before, *costs)


def _viterbi(scores: NDArray[np.float64], before: int, after_outside: float, after_other: float) -> list[int]:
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


def _entities(marked: _Marked, labels: Labels) -> list[Entity]:
    rows, mass, words = marked
    if not len(rows):
        return []
    firsts = (rows % 2).nonzero()[0]
    stops = np.concatenate([firsts[1:], [len(rows)]])
    scores = np.minimum(np.add.reduceat(mass, firsts) / (stops - firsts), 1, dtype=np.float32)
    types = [labels.types[row >> 1] for row in rows[firsts].tolist()]
    return list(map(Entity, words[firsts, 0].tolist(), words[stops - 1, 1].tolist(), types, scores.tolist()))
