"""The task's frozen teacher, with a bounded cache of its features for each window."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from finer_core.federation.published import model_digest
from finer_core.learning.batches import Batch, Example, sorted_batches
from finer_core.learning.network import NEVER, Network, merge_into_outside
from finer_core.text.labels import Labels
from finer_core.weights.model import Model

_MOST_TOKENS = 100_000


def even_sample(examples: Sequence[Example]) -> Sequence[Example]:
    """Return evenly spaced examples, few enough that their features fit in memory together."""
    return examples[:: 1 + sum(len(example.positions) for example in examples) // _MOST_TOKENS]


class Teacher:
    """A frozen network that caches its token features, in half precision, until its model changes.

    A full cache keeps what it has: every epoch reads all windows, so evicting one for another never pays.
    """

    def __init__(self, network: Network, model: Model, *, cache_bytes: int) -> None:
        self.network = network.eval()
        self._capacity = cache_bytes
        self._features: dict[bytes, Tensor] = {}
        self.cached_bytes = 0
        self._model, self._digest = model, model_digest(model)

    @property
    def labels(self) -> Labels:
        """The teacher's own labels, which are the first of the student's."""
        return self._model.labels

    @property
    def types(self) -> frozenset[str]:
        """The types that the teacher can tell from O."""
        return frozenset(self.labels.types) - self._model.folded

    def become(self, model: Model) -> None:
        """Switch to `model`, which must fit the network. The cache is kept if its content is the same."""
        if model is not self._model and (digest := model_digest(model)) != self._digest:
            self.network.load(model)
            self._features, self.cached_bytes, self._digest = {}, 0, digest
        self._model = model

    def warm(self, examples: Sequence[Example]) -> None:
        """Fill the cache in large batches, which is faster than filling it step by step."""
        for batch in sorted_batches([example for example in examples if _key(example) not in self._features]):
            if not self._keep(batch, self._compute(batch)):
                return

    def features(self, examples: Sequence[Example]) -> Tensor:
        """Return the last hidden state of every token of `examples`, in order."""
        found = {example: self._features.get(_key(example)) for example in examples}
        for batch in sorted_batches([example for example in examples if found[example] is None]):
            found.update(zip(batch, self._compute(batch), strict=True))
        return torch.cat([part for example in examples if (part := found[example]) is not None]).float()

    @torch.no_grad()
    def logits(self, features: Tensor) -> Tensor:
        """Return logits over the teacher's own labels, with its folded types merged into O."""
        return merge_into_outside(self.network.classify(features), self.network.folded)

    def padded_logits(self, batch: Batch, features: Tensor) -> Tensor:
        """Return logits over the student's labels, with no mass on those that the teacher lacks."""
        added = batch.covered.shape[1] - len(self.labels)
        return torch.nn.functional.pad(self.logits(features), (0, added), value=NEVER)

    @torch.no_grad()
    def _compute(self, examples: Sequence[Example]) -> Sequence[Tensor]:
        features = self.network.forward(self.network.collate(examples)).features.half()
        return features.split([len(example.positions) for example in examples])  # type: ignore[no-any-return]

    def _keep(self, examples: Sequence[Example], parts: Sequence[Tensor]) -> bool:
        size = sum(part.nbytes for part in parts)
        if self.cached_bytes + size > self._capacity:
            return False
        self._features.update(zip(map(_key, examples), parts, strict=True))
        self.cached_bytes += size
        return True


def _key(example: Example) -> bytes:
    return hashlib.sha256(example.input_ids.tobytes() + b"|" + example.positions.tobytes()).digest()
