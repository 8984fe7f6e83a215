"""The entropy input of the task transfer detector: has a site's text changed?

The paper's signal is Q, the mean over sentences of their summed token entropies, against a fixed rise of 1.
Q also grows with sentence length, and a few sentences give a noisy Q. So the earlier text is rescaled to the
unseen text's sentence length, and a change must be both large and far beyond what sampling explains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from finer_core.learning.batches import Example
from finer_core.learning.network import Network

LEAST_DOCUMENTS = 8
STANDARD_ERRORS = 4.0
LEAST_RATIO = 1.2


@dataclass(frozen=True)
class DocumentEntropy:
    """A document's summed token entropy under one model, in nats, and its size."""

    entropy: float
    tokens: int
    sentences: int

    @classmethod
    def of(cls, sentences: Sequence[NDArray[np.float32]]) -> "DocumentEntropy":
        """Sum a document's entropy from each sentence's log-probabilities by token."""
        entropy = -sum(float((np.exp(scores) * scores).sum()) for scores in sentences)
        return cls(entropy, sum(map(len, sentences)), len(sentences))


@dataclass(frozen=True)
class Shift:
    """The difference in entropy between a site's unseen text and its earlier text."""

    rise: float  # in nats a sentence, at the unseen text's sentence length
    ratio: float  # of the entropies a token, unseen over earlier
    standard_errors: float

    @property
    def changed(self) -> bool:
        """Whether the shift is both large and far beyond sampling error.

        A fall counts too: other text can hold fewer of the words that a model is unsure of.
        """
        return abs(self.standard_errors) >= STANDARD_ERRORS and not 1 / LEAST_RATIO < self.ratio < LEAST_RATIO


def read(network: Network, documents: Sequence[Sequence[Example]]) -> list[DocumentEntropy]:
    """Measure each document's entropy under `network`."""
    scores = iter(network.predict([window for document in documents for window in document]))
    return [DocumentEntropy.of(list(islice(scores, len(document)))) for document in documents]


def compare(earlier: Sequence[DocumentEntropy], unseen: Sequence[DocumentEntropy]) -> Shift:
    """Compare the two sides' entropy a token. With under LEAST_DOCUMENTS on either, there is no shift."""
    if min(len(earlier), len(unseen)) < LEAST_DOCUMENTS:
        return Shift(0.0, 1.0, 0.0)
    (before, before_error), (after, after_error) = _per_token(earlier), _per_token(unseen)
    length = sum(r.tokens for r in unseen) / sum(r.sentences for r in unseen)
    error = max(math.hypot(before_error, after_error), 1e-6)
    return Shift((after - before) * length, after / before, math.log(after / before) / error)


def _per_token(readings: Sequence[DocumentEntropy]) -> tuple[float, float]:
    """Return the entropy a token, and the standard error of its logarithm over sampled documents."""
    entropies, tokens = np.array([r.entropy for r in readings]), np.array([r.tokens for r in readings])
    mean = max(float(entropies.sum() / tokens.sum()), 1e-9)
    spread = float((entropies - mean * tokens).std(ddof=1))
    return mean, spread * math.sqrt(len(readings)) / float(tokens.sum()) / mean
