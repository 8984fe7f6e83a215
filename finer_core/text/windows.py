"""Cut a note into the windows that the model reads. Training and serving both come through here."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from finer_core.errors import FinerError
from finer_core.text.labels import OUTSIDE, Labels
from finer_core.text.pieces import PieceReader
from finer_core.text.segments import WORD, Offsets, context_word, sentence_ends
from finer_core.text.spans import Span

WindowLayout = Literal["sentences", "context"]
"""Whether a window ends with its sentence, or runs on across sentences (FLERT, Schweter and Akbik 2020)."""

MAX_TOKENS = 128
_BLOCK_CHARACTERS = 8192


@dataclass(slots=True, eq=False, repr=False)
class ModelInput:
    """A window's tokens, which are all that running the model needs."""

    tokens: bytes  # int32, as `finer_core.text.pieces.Block` has them, with special tokens

    @property
    def size(self) -> int:
        """How many tokens it has."""
        return len(self.tokens) >> 2

    @property
    def input_ids(self) -> NDArray[np.int64]:
        """The id of each token."""
        return np.frombuffer(self.tokens, np.int32).astype(np.int64) >> 1

    @property
    def first_pieces(self) -> NDArray[np.int64]:
        """Where in `input_ids` each word starts."""
        return (np.frombuffer(self.tokens, np.int32) & 1).nonzero()[0]


@dataclass(slots=True, eq=False, repr=False)
class Window(ModelInput):
    """What the model reads at once: a stretch of a note.

    Each word of a note is in the `keep` of exactly one window; the rest is context.
    """

    words: Offsets  # (words, 2), in code points
    keep: slice


class Windower:
    """Cuts notes into windows of at most `max_tokens` tokens.

    It tokenises word by word, so "0.05" in a note and "0 . 05" in a corpus give the same ids.
    """

    def __init__(
        self, tokenizer_json: str, *, layout: WindowLayout = "sentences", max_tokens: int = MAX_TOKENS
    ) -> None:
        self._made_from = partial(Windower, tokenizer_json, layout=layout, max_tokens=max_tokens)
        try:
            tokenizer = Tokenizer.from_str(tokenizer_json)
        except Exception:  # the library raises nothing more specific
            raise FinerError("tokenizer.json: not a tokenizer. Copy or download the model again.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        framed = tokenizer.encode("a")
        inner = [n for n, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        opening, closing = framed.ids[: inner[0]], framed.ids[inner[-1] + 1 :]
        self._opening, self._closing = ((2 * np.array(ids, np.int32)).tobytes() for ids in (opening, closing))
        self._room = max_tokens - len(opening) - len(closing)
        if self._room < 8:
            raise FinerError(f"a window of {max_tokens} tokens is too short. Allow at least 16.")
        self._reader = PieceReader(tokenizer, self._room // 4)
        self._in_context = layout == "context"
        self._margin = self._room // (8 if layout == "context" else 6)

    def __reduce__(self) -> tuple[Callable[[], "Windower"], tuple[()]]:
        return self._made_from, ()

    def split(self, text: str) -> list[Window]:
        """Return the windows of `text`, in order. Text without a word has none."""
        return list(self.windows(text))

    def windows(self, text: str, *, block: int = _BLOCK_CHARACTERS) -> Iterator[Window]:
        """Yield the windows of `text` in order, reading `block` characters ahead at a time."""
        ends = iter(()) if self._in_context else sentence_ends(text)
        end = next(ends, None)
        carried, owned = None, 0  # words before `owned` are only context: an earlier window has kept them
        for tokens, words, final in self._reader.blocks(
            text, context_word(text) if self._in_context else WORD, block
        ):
            if carried:
                tokens, words = np.concatenate([carried[0], tokens]), np.concatenate([carried[1], words])
            passed, reach = [], int(words[-1, 0]) if len(words) else -1
            while end is not None and end <= reach:
                passed.append(end)
                end = next(ends, None)
            sentences = [0, *(words[:, 0].searchsorted(passed).tolist() if passed else ()), len(words)]
            edges = [*(tokens & 1).nonzero()[0].tolist(), len(tokens)]  # word n is from edges[n] to the next
            data, cuts = tokens.tobytes(), self._cuts(edges, sentences, owned)
            if cuts and not final:  # the next block may lengthen the last window
                first, _, keep = cuts.pop()
                carried, owned = (tokens[edges[first] :], words[first:]), keep.start
            yield from [
                Window(
                    self._opening + data[4 * edges[first] : 4 * edges[last]] + self._closing,
                    words[first:last],
                    keep,
                )
                for first, last, keep in cuts
            ]

    def _cuts(self, edges: list[int], sentences: list[int], owned: int) -> list[tuple[int, int, slice]]:
        """Return each window's first word, the word after its last, and what it keeps."""
        cuts = []
        for start, stop in pairwise(sentences):
            if owned <= start < stop and edges[stop] - edges[start] <= self._room:
                cuts.append((start, stop, slice(0, stop - start)))
            else:
                cuts += self._cut(edges, start, max(start, owned), stop)
        return cuts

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
