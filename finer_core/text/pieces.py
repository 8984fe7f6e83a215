"""Turn text into words and the tokenizer's pieces for them, a block at a time.

No word holds white space, so what lies between two spaces, a *chunk*, always reads the same. Chunks are
remembered, and only a new one goes through the word pattern and the tokenizer.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import NamedTuple
from unicodedata import category

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Tokenizer

from finer_core.text.segments import Offsets

_Word = tuple[int, int, "array[int]"]  # its start, its end and its tokens

_WORD_CHARACTERS = 100  # the model sees this much of a longer word, and its label covers all of it
_CACHED = 1 << 16  # words, and chunks
_CACHED_CHARACTERS = 24
_SPACE = regex.compile(r"[ \n\r\t]|\Z")
_NO_TOKEN = -1


class Block(NamedTuple):
    """Consecutive words of a note. A token is twice its piece's id, plus one if it begins a word."""

    tokens: NDArray[np.int32]
    words: Offsets
    last: bool


class PieceReader:
    """Reads notes with one tokenizer, giving a word at most `limit` pieces. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, limit: int) -> None:
        unknown = next((n for n in map(tokenizer.token_to_id, ("[UNK]", "<unk>")) if n is not None), 0)
        self._words = partial(
            _words,
            lru_cache(_CACHED)(partial(_encode, tokenizer, limit, unknown)),
            partial(_cut_run, tokenizer, limit, unknown),
        )
        self._chunks: dict[regex.Pattern[str], _Chunks] = {}

    def blocks(self, text: str, word: regex.Pattern[str], size: int) -> Iterator[Block]:
        """Yield the matches of `word` in `text`, from about `size` characters at a time."""
        if (chunks := self._chunks.get(word)) is None:
            chunks = self._chunks[word] = _Chunks(partial(self._words, word))
        at = 0
        while at < len(text):
            stretch = text[at : at + size].replace("\n", " ").replace("\r", " ").replace("\t", " ")
            parts, stop = stretch.split(" "), at + len(stretch)
            if stop < len(text):
                stop -= len(parts.pop())
            if parts:
                yield _block(b"".join(map(chunks.__getitem__, parts)), at - 1, last=stop == len(text))
            else:  # one chunk, which may be the whole of a long note
                stop = next(_SPACE.finditer(text, at)).start()
                words = self._words(word, text[at:stop])
                while some := list(islice(words, size)):
                    yield _block(_rows(some, 0, 0), at, last=False)
                yield _block(b"", stop, last=stop == len(text))
            at = stop


class _Chunks(dict[str, bytes]):
    """Each chunk's rows, which count the space before it."""

    def __init__(self, words: Callable[[str], Iterator[_Word]]) -> None:
        self._words = words

    def __missing__(self, chunk: str) -> bytes:
        rows = _rows(self._words(chunk), -1, len(chunk))
        if len(chunk) <= _CACHED_CHARACTERS:
            if len(self) >= _CACHED:
                self.clear()
            self[chunk] = rows
        return rows


def _rows(words: Iterable[_Word], start: int, stop: int) -> bytes:
    """Encode words from `start` to `stop` as a row for each token, which holds wherever they stand.

    A row has the token, how far its word's end lies past the one before, and the length of a word it begins.
    """
    rows, reached = array("i"), start
    for first, end, tokens in words:
        rows.extend((tokens[0], end - reached, end - first))
        for token in tokens[1:]:
            rows.extend((token, 0, 0))
        reached = end
    if reached < stop:
        rows.extend((_NO_TOKEN, stop - reached, 0))
    return rows.tobytes()


def _block(rows: bytes, start: int, *, last: bool) -> Block:
    tokens, steps, lengths = np.frombuffer(rows, np.int32).reshape(-1, 3).T
    firsts = lengths.nonzero()[0]
    words = np.empty((len(firsts), 2), np.int64)
    words[:, 1] = ends = steps.cumsum()[firsts] + start
    words[:, 0] = ends - lengths[firsts]
    return Block(tokens[tokens != _NO_TOKEN], words, last)


def _words(
    encode: Callable[[str], "array[int]"],
    cut_run: Callable[[str, int], Iterator[_Word]],
    word: regex.Pattern[str],
    chunk: str,
) -> Iterator[_Word]:
    for match in word.finditer(chunk, concurrent=False):  # or it lets go of the interpreter at each word
        if match.lastindex:
            yield from cut_run(match[0], match.start())
        else:
            yield *match.span(), encode(match[0][:_WORD_CHARACTERS])


def _tokens(ids: list[int]) -> "array[int]":
    tokens = array("i", [2 * piece for piece in ids])
    tokens[0] += 1
    return tokens


def _encode(tokenizer: Tokenizer, limit: int, unknown: int, word: str) -> "array[int]":
    # The space marks a word's start for RoBERTa and XLM-R. A word that the normaliser erases is unknown.
    return _tokens(tokenizer.encode(f" {word}", add_special_tokens=False).ids[:limit] or [unknown])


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
            yield at + start, at + end, _tokens(group[:limit])
            continue
        for first, last in pairwise([*(n for n in letters if start <= n < end), end]):
            yield (
                at + first,
                at + last,
                _encode(tokenizer, limit, unknown, run[first:last][:_WORD_CHARACTERS]),
            )
