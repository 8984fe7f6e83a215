"""Detect a change of text from how often a site uses its commonest words.

Other text can leave a model's entropy where it was. The commonest words are mostly function words and
punctuation, whose rates follow the kind of text more than its topic.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from finer_core.learning.batches import Example
from finer_core.learning.entropy import LEAST_DOCUMENTS

WORDS = 20
LEAST_TOKENS = 800
LEAST_DISTANCE = 0.45
TIMES_NOISE = 5.0

Usage = Counter[int]


def usage(document: Sequence[Example]) -> Usage:
    """Count how often each word occurs in a document. A word is known by its first piece."""
    return Counter(word for window in document for word in window.input_ids[window.positions].tolist())


def usage_changed(earlier: Sequence[Usage], unseen: Sequence[Usage]) -> bool:
    """Return whether the two sides' word rates differ, by a chi-squared distance.

    The distance must be both large and far above its noise. Too little text on either side gives False.
    """
    for side in (earlier, unseen):
        if len(side) < LEAST_DOCUMENTS or sum(document.total() for document in side) < LEAST_TOKENS:
            return False
    documents_with = Counter(word for document in (*earlier, *unseen) for word in document)
    words = [word for word, _ in documents_with.most_common(WORDS)]
    (before, before_variance), (after, after_variance) = _rates(earlier, words), _rates(unseen, words)
    mean = (before + after) / 2
    gap, noise = ((after - before) ** 2 / mean).sum(), ((before_variance + after_variance) / mean).sum()
    return bool(gap >= TIMES_NOISE * noise and gap - noise >= LEAST_DISTANCE**2 * mean.sum())


def _rates(side: Sequence[Usage], words: Sequence[int]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each word's share of the tokens, and its jackknife variance over documents."""
    counts = np.array([[document[word] for word in words] for document in side])
    tokens = np.array([document.total() for document in side])
    without_one = (counts.sum(0) - counts) / np.maximum(tokens.sum() - tokens, 1)[:, None]
    return counts.sum(0) / tokens.sum(), without_one.var(0) * (len(side) - 1)
