"""Masks: AES-256-CTR keystreams, read as little-endian uint32 and added modulo 2^32."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Vector = NDArray[np.uint32]

WORD = np.dtype("<u4")
UPLOAD_CHUNK_BYTES = 1 << 18

# The zeros, the keystream and the running total, at this size each, stay in a core's L2 cache.
_BLOCK_WORDS = 1 << 15


@dataclass(frozen=True, slots=True)
class Mask:
    """The AES key of a keystream, and whether the stream is subtracted rather than added."""

    key: bytes = field(repr=False)
    negative: bool

    def __neg__(self) -> "Mask":
        return Mask(self.key, not self.negative)


def add_masks(vector: Vector, masks: Sequence[Mask], *, out: Vector) -> None:
    """Write `vector` plus one or more `masks` to `out`, which may be `vector` itself."""
    # Each key makes one stream, so the counter can start at zero.
    streams = [
        (
            Cipher(algorithms.AES256(mask.key), modes.CTR(bytes(16))).encryptor().update_into,
            np.subtract if mask.negative else np.add,
        )
        for mask in masks
    ]
    size = min(_BLOCK_WORDS, len(vector))
    zeros = memoryview(bytes(4 * size))
    buffer = np.empty(size + 4, WORD)  # update_into wants room for one more AES block
    raw = buffer.data.cast("B")
    for start in range(0, len(vector), size):
        source, target = vector[start : start + size], out[start : start + size]
        plain, keystream = zeros[: source.nbytes], buffer[: len(source)]
        for fill, combine in streams:
            fill(plain, raw)
            combine(source, keystream, out=target)
            source = target


@dataclass(frozen=True, eq=False)
class MaskedInput:
    """Step 3, from a site: its masked vector.

    Each pass gives the same chunks, so an upload can be retried.
    """

    words: Vector = field(repr=False)

    def __iter__(self) -> Iterator[bytes]:
        step = UPLOAD_CHUNK_BYTES // 4
        for start in range(0, len(self.words), step):
            yield self.words[start : start + step].tobytes()


def add_chunks(total: Vector, chunks: Iterable[bytes]) -> int:
    """Add the words in `chunks`, which may be cut anywhere, to `total`. Returns the number of bytes."""
    done, rest = 0, b""
    for chunk in chunks:
        data = rest + chunk
        count = len(data) // 4
        total[done : done + count] += np.frombuffer(data, WORD, count)
        done, rest = done + count, data[4 * count :]
    return 4 * done + len(rest)
