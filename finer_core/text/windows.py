"""Cut a note into the windows that the model reads. Training and serving both come through here."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from finer_core.errors import FinerError
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.segments import Offsets, as_offsets, word_blocks
from finer_core.text.spans import Span

MAX_TOKENS = 128
_WORD_CHARACTERS = 100  # the model sees this much of a longer word, and its label covers all of it
_CACHED_WORDS = 1 << 16
_BLOCK_WORDS = 1024


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Window:
    """What the model reads at once: a sentence, or part of a long one.

    Each word of a note is in the `keep` of exactly one window; the rest is context.
    """

    input_ids: NDArray[np.int64]  # with special tokens
    first_pieces: NDArray[np.int64]  # where in input_ids each word starts
    words: Offsets  # (words, 2), in code points
    keep: slice


class Windower:
    """Cuts notes into windows of at most `max_tokens` tokens.

    It tokenises word by word, so "0.05" in a note and "0 . 05" in a corpus give the same ids.
    """

    def __init__(self, tokenizer_json: str, *, max_tokens: int = MAX_TOKENS) -> None:
        try:
            tokenizer = Tokenizer.from_str(tokenizer_json)
        except Exception:  # the library raises nothing more specific
            raise FinerError("tokenizer.json: not a tokenizer. Copy or download the model again.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        framed = tokenizer.encode("a")
        inner = [n for n, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        self._opening = np.array(framed.ids[: inner[0]], np.int64)
        self._closing = np.array(framed.ids[inner[-1] + 1 :], np.int64)
        self._room = max_tokens - len(self._opening) - len(self._closing)
        if self._room < 8:
            raise FinerError(f"a window of {max_tokens} tokens is too short. Allow at least 16.")
        unknown = next((n for n in map(tokenizer.token_to_id, ("[UNK]", "<unk>")) if n is not None), 0)
        self._pieces = lru_cache(_CACHED_WORDS)(partial(_encode, tokenizer, self._room // 4, unknown))

    def split(self, text: str) -> list[Window]:
        """Return the windows of `text`, in order. Text without a word has none."""
        return list(self.windows(text))

    def windows(self, text: str, *, block: int = _BLOCK_WORDS) -> Iterator[Window]:
        """Yield the windows of `text` in order, reading `block` words ahead at a time."""
        spans: list[tuple[int, int]] = []
        owned = 0  # the words before this one are only context: an earlier window has kept them
        for more, firsts in word_blocks(text, block):
            sentences = [0, *(len(spans) + first for first in firsts), len(spans) + len(more)]
            spans += more
            pieces = [self._pieces(text[start : min(end, start + _WORD_CHARACTERS)]) for start, end in spans]
            edges = [0, *accumulate(map(len, pieces))]  # word n is ids[edges[n] : edges[n + 1]]
            ids, offsets = np.frombuffer(b"".join(pieces), np.intc), as_offsets(spans)
            starts = np.array(edges, np.int64) + len(self._opening)
            cuts = (self._cut(edges, start, max(start, owned), stop) for start, stop in pairwise(sentences))
            for first, last, keep in chain.from_iterable(cuts):
                if last == len(spans) and len(more) == block:  # the next block may lengthen this window
                    spans, owned = spans[first:], keep.start
                    break
                yield Window(
                    input_ids=np.concatenate([self._opening, ids[edges[first] : edges[last]], self._closing]),
                    first_pieces=starts[first:last] - edges[first],
                    words=offsets[first:last],
                    keep=keep,
                )

    def _cut(self, edges: list[int], start: int, owned: int, stop: int) -> Iterator[tuple[int, int, slice]]:
        """Cover words `owned` to `stop` of the sentence at `start` with windows that overlap, for context."""
        margin = self._room // 6
        while owned < stop:
            first = bisect_left(edges, edges[owned] - margin, start, owned)
            last = bisect_right(edges, edges[first] + self._room, first, stop + 1) - 1
            until = stop if last == stop else bisect_right(edges, edges[last] - margin, owned, last + 1) - 1
            yield first, last, slice(owned - first, until - first)
            owned = until


def word_labels(window: Window, spans: Sequence[Span], labels: Labels) -> NDArray[np.int64]:
    """Return the BIO row of each of the window's words, given a note's sorted spans.

    A span widens to whole words. One that began before the window continues with I, as decoding expects.
    """
    starts, ends = window.words.T
    rows = np.full(len(starts), OUTSIDE, np.int64)
    first = bisect_right(spans, starts[0], key=lambda span: span.end)
    last = bisect_left(spans, ends[-1], key=lambda span: span.start)
    free = 0  # of two spans in one word, the first has it
    for span in spans[first:last]:
        begin = max(free, int(np.searchsorted(ends, span.start, side="right")))
        end = int(np.searchsorted(starts, span.end))
        if span.type in labels.types and begin < end:
            rows[begin:end] = labels.begin(span.type) + 1
            if span.start >= starts[0]:
                rows[begin] -= 1
            free = end
    return rows


def _encode(tokenizer: Tokenizer, limit: int, unknown: int, word: str) -> "array[int]":
    # The space marks a word's start for RoBERTa and XLM-R. A word that the normaliser erases is unknown.
    return array("i", tokenizer.encode(f" {word}", add_special_tokens=False).ids[:limit] or [unknown])
