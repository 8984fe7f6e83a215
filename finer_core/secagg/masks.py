"""Masks: AES-256-CTR keystreams, read as little-endian uint32 and added modulo 2^32."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from finer_core.keystream import MOST_BYTES, Keystream, read_buffer

Vector = NDArray[np.uint32]

WORD = np.dtype("<u4")
UPLOAD_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True, slots=True)
class Mask:
    """The AES key of a keystream, and whether the stream is subtracted rather than added."""

    key: bytes = field(repr=False)
    negative: bool

    def __neg__(self) -> "Mask":
        return Mask(self.key, not self.negative)


def add_masks(vector: Vector, masks: Sequence[Mask], *, out: Vector) -> None:
    """Write `vector` plus one or more `masks` to `out`, which may be `vector` itself."""
    streams = [(Keystream(mask.key).read, np.subtract if mask.negative else np.add) for mask in masks]
    size, buffer = MOST_BYTES // WORD.itemsize, read_buffer()
    raw, words = buffer.data, buffer.view(WORD)
    for start in range(0, len(vector), size):
        source, target = vector[start : start + size], out[start : start + size]
        keystream = words[: len(source)]
        for read, combine in streams:
            read(keystream.nbytes, raw)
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
