"""Finds near-duplicate notes by MinHash, in 256 bytes for each note whatever its length."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_RUN, _HASHES, _ALIKE = 8, 128, 0.7
_MULTIPLIERS = np.random.default_rng(0).integers(2**64, size=_HASHES, dtype=np.uint64) | np.uint64(1)
_DIGITS = re.compile(r"\d+")


class SeenTexts:
    """Remembers texts, to tell whether another is nearly one of them.

    Two texts are near-duplicates if they share about 70% of their runs of 8 characters, without regard to
    white space, letter case and the values of numbers.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._sketches = bytearray()
        for text in texts:
            self._sketches += _sketch(text).tobytes()

    def add_if_new(self, text: str) -> bool:
        """Remember `text` and return True, unless it is a near-duplicate of one seen before."""
        sketch = _sketch(text)
        shared = (np.frombuffer(self._sketches, np.uint16).reshape(-1, _HASHES) == sketch).sum(axis=1)
        if (shared >= _ALIKE * _HASHES).any():
            return False
        self._sketches += sketch.tobytes()
        return True


def _sketch(text: str) -> NDArray[np.uint16]:
    plain = _DIGITS.sub("0", "".join(text.casefold().split())).ljust(_RUN)
    characters = np.frombuffer(plain.encode("utf-32-le"), np.uint32).astype(np.uint64)
    runs = np.convolve(characters, _MULTIPLIERS[:_RUN], mode="valid")
    runs ^= runs >> np.uint64(32)
    least: NDArray[np.uint64] = np.array([(runs * multiplier).min() for multiplier in _MULTIPLIERS])
    return (least >> np.uint64(16)).astype(np.uint16)
