"""Cut a note into the windows that the model reads. Training and serving both come through here."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, chain, islice, pairwise
from typing import Literal
from unicodedata import category

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from finer_core.errors import FinerError
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.segments import Offsets, as_offsets, context_words, word_blocks
from finer_core.text.spans import Span

WindowLayout = Literal["sentences", "context"]
"""Whether a window ends with its sentence, or runs on across sentences (FLERT, Schweter and Akbik 2020)."""
_Word = tuple[tuple[int, int], "array[int]"]  # its offsets and its pieces
_Block = tuple[list[tuple[int, int]], list["array[int]"], list[int]]  # and which words open a sentence

MAX_TOKENS = 128
_WORD_CHARACTERS = 100  # the model sees this much of a longer word, and its label covers all of it
_CACHED_WORDS = 1 << 16
_BLOCK_WORDS = 1024


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Window:
    """What the model reads at once: a stretch of a note.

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

    def __init__(
        self, tokenizer_json: str, *, layout: WindowLayout = "sentences", max_tokens: int = MAX_TOKENS
    ) -> None:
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
        self._run_words = partial(_cut_run, tokenizer, self._room // 4, unknown)
        self._blocks = self._context_blocks if layout == "context" else self._sentence_blocks
        self._margin = self._room // (8 if layout == "context" else 6)

    def split(self, text: str) -> list[Window]:
        """Return the windows of `text`, in order. Text without a word has none."""
        return list(self.windows(text))

    def windows(self, text: str, *, block: int = _BLOCK_WORDS) -> Iterator[Window]:
        """Yield the windows of `text` in order, reading `block` words ahead at a time."""
        spans: list[tuple[int, int]] = []
        pieces: list[array[int]] = []
        owned = 0  # the words before this one are only context: an earlier window has kept them
        for more, their_pieces, firsts in self._blocks(text, block):
            sentences = [0, *(len(spans) + first for first in firsts), len(spans) + len(more)]
            spans += more
            pieces += their_pieces
            edges = [0, *accumulate(map(len, pieces))]  # word n is ids[edges[n] : edges[n + 1]]
            ids, offsets = np.frombuffer(b"".join(pieces), np.intc), as_offsets(spans)
            starts = np.array(edges, np.int64) + len(self._opening)
            cuts = (self._cut(edges, start, max(start, owned), stop) for start, stop in pairwise(sentences))
            for first, last, keep in chain.from_iterable(cuts):
                if last == len(spans) and len(more) == block:  # the next block may lengthen this window
                    spans, pieces, owned = spans[first:], pieces[first:], keep.start
                    break
                yield Window(
                    input_ids=np.concatenate([self._opening, ids[edges[first] : edges[last]], self._closing]),
                    first_pieces=starts[first:last] - edges[first],
                    words=offsets[first:last],
                    keep=keep,
                )

    def _sentence_blocks(self, text: str, size: int) -> Iterator[_Block]:
        for spans, firsts in word_blocks(text, size):
            yield (
                spans,
                [self._pieces(text[at : min(end, at + _WORD_CHARACTERS)]) for at, end in spans],
                firsts,
            )

    def _context_blocks(self, text: str, size: int) -> Iterator[_Block]:
        words = self._context_words(text)
        while True:
            some = list(islice(words, size))
            yield [span for span, _ in some], [pieces for _, pieces in some], []
            if len(some) < size:
                return

    def _context_words(self, text: str) -> Iterator[_Word]:
        for match in context_words(text):
            if match.lastindex:
                yield from self._run_words(match[0], match.start())
            else:
                yield match.span(), self._pieces(match[0][:_WORD_CHARACTERS])

    def _cut(self, edges: list[int], start: int, owned: int, stop: int) -> Iterator[tuple[int, int, slice]]:
        """Cover words `owned` to `stop` of the sentence at `start` with windows that overlap, for context."""
        margin = self._margin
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


def _cut_run(tokenizer: Tokenizer, limit: int, unknown: int, run: str, at: int) -> Iterator[_Word]:
    """Tokenise letters of a script without spaces together, and make each token a word.

    Tokens that share a letter or its accents stay one word. One unknown letter does not hide its neighbours.
    """
    encoding = tokenizer.encode(f" {run[:_WORD_CHARACTERS]}", add_special_tokens=False)
    letters = [n for n, letter in enumerate(run) if not n or category(letter)[0] != "M"]
    starts, groups, reached = [0], [list[int]()], 0
    for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
        if 0 < reached <= start - 1 and start - 1 in letters:
            starts.append(start - 1)
            groups.append([])
        groups[-1].append(token)
        reached = max(reached, end - 1)
    for (start, end), group in zip(pairwise([*starts, len(run)]), groups, strict=True):
        if group and unknown not in group:
            yield (at + start, at + end), array("i", group[:limit])
            continue
        for first, last in pairwise([*(n for n in letters if start <= n < end), end]):
            yield (
                (at + first, at + last),
                _encode(tokenizer, limit, unknown, run[first:last][:_WORD_CHARACTERS]),
            )
