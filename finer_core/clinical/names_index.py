"""Many names, searchable exactly and by character 3-grams. All of it is in arrays, which copy quickly."""

import zlib
from array import array
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_GRAM_BITS, _BLOCK_BITS = 20, 12  # a 3-gram's hash and a name's place in its block share 32 bits
_CANDIDATES = 24
_MOST_POSTINGS = 30_000  # read for one query, from its rarest 3-grams on


class Strings:
    """A list of strings that takes little more memory than their bytes."""

    def __init__(self) -> None:
        self._bytes, self._edges = bytearray(), array("q", [0])

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> str:
        return self._bytes[self._edges[index] : self._edges[index + 1]].decode()

    def append(self, text: str) -> None:
        """Add a string at the end."""
        self._bytes += text.encode()
        self._edges.append(len(self._bytes))


class NamesIndex:
    """Finds names by their number. Similarity is the cosine of 3-gram sets, weighted by their rarity."""

    def __init__(self, names: Strings) -> None:
        self._names, size = names, len(names)
        hashes = np.fromiter((zlib.crc32(names[n].encode()) for n in range(size)), np.uint32, size)
        self._by_hash = np.argsort(hashes, kind="stable").astype(np.int32)
        self._hashes = hashes[self._by_hash]
        firsts = range(0, size, 1 << _BLOCK_BITS)
        blocks = [_keys([names[n] for n in range(a, b)]) for a, b in pairwise([*firsts, size])]
        counts = np.zeros(1 << _GRAM_BITS, np.int32)
        for keys in blocks:
            grams, repeats = np.unique(keys >> _BLOCK_BITS, return_counts=True)
            counts[grams] += repeats
        self._weights = np.square(np.log((size + 1) / (counts + 1), dtype=np.float32) + 1)
        self._edges = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        self._postings, self._norms = np.empty(self._edges[-1], np.int32), np.ones(size, np.float32)
        filled = self._edges[:-1].copy()
        for first in firsts:
            every, places = _split(blocks.pop(0))
            grams, starts, repeats = np.unique(every, return_index=True, return_counts=True)
            self._postings[filled[every] + np.arange(len(every)) - np.repeat(starts, repeats)] = (
                places + first
            )
            filled[grams] += repeats
            squares = np.bincount(places, self._weights[every])
            self._norms[first : first + len(squares)] = np.sqrt(np.maximum(squares, 1))

    def equal(self, name: str) -> Iterator[int]:
        """Yield, in order, the names that are `name`."""
        key = np.uint32(zlib.crc32(name.encode()))
        same = self._by_hash[self._hashes.searchsorted(key) : self._hashes.searchsorted(key, "right")]
        return (n for n in same.tolist() if self._names[n] == name)

    def similar(self, name: str) -> list[tuple[int, float]]:
        """Return the names that are most like `name`, each with its similarity, in no order."""
        wanted, _ = _split(_keys([name]))
        sizes = self._edges[wanted + 1] - self._edges[wanted]
        order = np.argsort(sizes, kind="stable")
        rare = order[: max(3, int(np.cumsum(sizes[order]).searchsorted(_MOST_POSTINGS)))]
        if not sizes[rare].any():
            return []
        postings = np.concatenate([self._postings[self._edges[g] : self._edges[g + 1]] for g in wanted[rare]])
        found, which = np.unique(postings, return_inverse=True)
        rough = np.bincount(which, np.repeat(self._weights[wanted[rare]], sizes[rare])) / self._norms[found]
        if len(found) > _CANDIDATES:
            found = found[rough >= np.partition(rough, -_CANDIDATES)[-_CANDIDATES]][: 4 * _CANDIDATES]
        names = [self._names[n] for n in found.tolist()]
        grams, places = _split(_keys(names))
        shared = np.bincount(places, self._weights[grams] * np.isin(grams, wanted), len(found))
        scores = shared / self._norms[found] / np.sqrt(self._weights[wanted].sum())
        return list(zip(found.tolist(), scores.tolist(), strict=True))


def _keys(names: list[str]) -> NDArray[np.uint32]:
    """Return, sorted, a key for each distinct 3-gram of each name: its hash, then the name's place."""
    codes = np.frombuffer("".join(f" {name} " for name in names).encode("utf-32-le"), np.uint32)
    places = np.repeat(np.arange(len(names), dtype=np.uint32), [len(name) + 2 for name in names])
    mixed = (codes[:-2] * np.uint32(16_807) + codes[1:-1]) * np.uint32(48_271) + codes[2:]
    grams = mixed * np.uint32(2_654_435_761) >> np.uint32(32 - _GRAM_BITS)
    keys = np.sort((grams << np.uint32(_BLOCK_BITS) | places[2:])[places[:-2] == places[2:]])
    return np.compress(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)], keys)


def _split(keys: NDArray[np.uint32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    wide = keys.astype(np.int64)
    return wide >> _BLOCK_BITS, wide & (1 << _BLOCK_BITS) - 1
