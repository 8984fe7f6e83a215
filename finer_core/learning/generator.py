"""A one-layer LSTM language model over words, which stands in for a closed task's text.

It can repeat that text word for word, so its bytes need the same care as the examples.
"""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from finer_core.errors import FinerError
from finer_core.learning.hardware import Hardware, explaining_shortage

_FORMAT = 1
_EDGE = 0  # before a sentence's first word and after its last
_UNSCORED = -100
_WIDTH = 200
_MOST_WORDS = 10_000
_LONGEST = 64
_BATCH, _EPOCHS, _LEAST_STEPS, _MOST_STEPS = 64, 20, 60, 600
_SAMPLED_AT_ONCE, _SWEEP_EVERY = 1024, 16


class Generator(nn.Module):
    """A language model of one task's sentences, from which reviews draw their text."""

    def __init__(self, words: Sequence[str], hardware: Hardware) -> None:
        super().__init__()
        self._words, self._hardware = list(words), hardware
        self.embedding = nn.Embedding(1 + len(words), _WIDTH)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, batch_first=True)
        self.output = nn.Linear(_WIDTH, 1 + len(words))
        self.to(hardware.device)

    @classmethod
    def fit(
        cls, sentences: Sequence[Sequence[str]], hardware: Hardware, random: np.random.Generator
    ) -> "Generator":
        """Train a generator in a bounded number of steps. Words beyond the commonest are left out."""
        counts = Counter(word for sentence in sentences for word in sentence)
        generator = cls([word for word, _ in counts.most_common(_MOST_WORDS)], hardware)
        ids = {word: n for n, word in enumerate(generator._words, 1)}
        rows = [[ids[word] for word in sentence if word in ids][:_LONGEST] for sentence in sentences]
        optimiser = torch.optim.Adam(generator.parameters(), lr=1e-2, fused=True)
        for _ in range(min(max(_EPOCHS * len(rows) // _BATCH, _LEAST_STEPS), _MOST_STEPS)):
            chosen = [rows[n] for n in random.choice(len(rows), min(_BATCH, len(rows)), replace=False)]
            generator._loss(chosen).backward()
            nn.utils.clip_grad_norm_(generator.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
        return generator

    def _loss(self, rows: Sequence[Sequence[int]]) -> Tensor:
        grid = np.full((len(rows), max(map(len, rows)) + 2), _UNSCORED, np.int64)
        for n, row in enumerate(rows):
            grid[n, : len(row) + 2] = [_EDGE, *row, _EDGE]
        following = grid[:, 1:].ravel()
        scored = np.flatnonzero(following != _UNSCORED)
        states, _ = self.lstm(self.embedding(self._hardware.put(np.maximum(grid[:, :-1], _EDGE))))
        logits = self.output(states.flatten(0, 1).index_select(0, self._hardware.put(scored)))
        return nn.functional.cross_entropy(logits, self._hardware.put(following[scored]))

    def sample(self, count: int) -> list[str]:
        """Draw `count` sentences, of which the empty ones are dropped."""
        sizes = [min(_SAMPLED_AT_ONCE, count - done) for done in range(0, count, _SAMPLED_AT_ONCE)]
        rows = [[*row, _EDGE] for size in sizes for row in self._draw(size).tolist()]
        return [" ".join(self._words[n - 1] for n in row[: row.index(_EDGE)]) for row in rows if row[0]]

    @torch.no_grad()
    def _draw(self, count: int) -> Tensor:
        drawn = torch.zeros((count, _LONGEST), dtype=torch.long, device=self._hardware.device)
        going, word, state = torch.arange(count, device=drawn.device), drawn[:, :1].clone(), None
        for at in range(_LONGEST):
            hidden, state = self.lstm(self.embedding(word), state)
            below = self.output(hidden[:, 0]).softmax(1).cumsum(1)
            word = torch.searchsorted(below, torch.rand_like(below[:, :1])).clamp(max=len(self._words))
            drawn[going, at] = word[:, 0]
            if (at + 1) % _SWEEP_EVERY == 0:
                alive = (drawn[going, : at + 1] != _EDGE).all(1).nonzero()[:, 0]
                if not len(alive):
                    break
                going, word, state = going[alive], word[alive], (state[0][:, alive], state[1][:, alive])
        return drawn

    def encode(self) -> bytes:
        """Return the weights and vocabulary as safetensors bytes, which are not sealed."""
        header = json.dumps({"format": _FORMAT, "words": self._words}).encode()
        tensors = {name: tensor.cpu().clone() for name, tensor in self.state_dict().items()}
        return bytes(save({**tensors, "header": torch.frombuffer(bytearray(header), dtype=torch.uint8)}))

    @classmethod
    def decode(cls, data: bytes, hardware: Hardware) -> "Generator":
        """Load what `encode` gave. Raises FinerError if it is damaged or from a later release."""
        try:
            tensors = load(data)
            header = json.loads(tensors.pop("header").numpy().tobytes())
            if header["format"] != _FORMAT:
                raise FinerError("a review generator was written by a later release. Upgrade FINER.")
            with explaining_shortage():
                generator = cls(header["words"], hardware)
            generator.load_state_dict(tensors)
        except (SafetensorError, KeyError, ValueError, RuntimeError):
            raise FinerError("a review generator is damaged. Restore the node from a backup.") from None
        return generator
