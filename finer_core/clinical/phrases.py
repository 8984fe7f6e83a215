"""A note's tokens, and lists of phrases that match them in any case, accents and spacing."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Generic, TypeVar

import regex

from finer_core.text.segments import UNSPACED

T = TypeVar("T")

LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED}]"
_TOKEN = regex.compile(rf"{LETTER}++(?:[\xad\u200c\u200d]{LETTER}++)*+|\d++|[^\s\p{{Cc}}\p{{Cf}}]", regex.V1)
_ASCII_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+|[!-~]")
PLAIN_SIGNS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys(["\xa0", "\u202f", "\u3000", *map(chr, range(0x2000, 0x200B))], " ")
)
"""Replaces typographic dashes, apostrophes and spaces, and moves no offset."""
_CHOICE = re.compile(r"\{([^{}]*)\}")


def fold(text: str) -> str:
    """Return text in lower case, without accents or invisible characters."""
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text.translate(PLAIN_SIGNS).casefold())
    return "".join(c for c in parts if unicodedata.category(c) not in ("Mn", "Cf"))


def in_case_of(word: str, model: str) -> str:
    """Return `word` in capitals or in lower case if `model` is, and otherwise as it is."""
    return word.upper() if model.isupper() else word.lower() if model.islower() else word


class Tokens:
    """A text's runs of letters, runs of digits and other signs: each folded, and with its offsets."""

    def __init__(self, text: str) -> None:
        self.text = text
        spans = [match.span() for match in (_ASCII_TOKEN if text.isascii() else _TOKEN).finditer(text)]
        self.starts, self.ends = [start for start, _ in spans], [end for _, end in spans]
        self.words = [fold(text[start:end]) for start, end in spans]

    def written(self, first: int, stop: int | None = None) -> str:
        """Return a token, or those up to `stop`, as the note has them."""
        return self.text[self.starts[first] : self.ends[first if stop is None else stop - 1]]

    def gap(self, index: int) -> str:
        """Return the space before a token. The note begins and ends with a blank line."""
        if 0 < index < len(self.words):
            return self.text[self.ends[index - 1] : self.starts[index]]
        return "\n\n"

    def line_breaks(self, index: int) -> int:
        """Return how many lines end before a token."""
        gap = self.gap(index)
        return 0 if gap == " " else len(f"{gap}.".replace("\r\r\n", "\n").splitlines()) - 1

    def word(self, index: int) -> str:
        """Return a folded token, or "" outside the note."""
        return self.words[index] if 0 <= index < len(self.words) else ""


def spelt_out(phrase: str) -> list[str]:
    """Return each phrase that "no {sign|signs} of" stands for."""
    parts = [part.split("|") if n % 2 else [part] for n, part in enumerate(_CHOICE.split(phrase))]
    return ["".join(choice) for choice in product(*parts)]


class Phrases(Generic[T]):
    """Phrases, each with one or more values."""

    def __init__(self, entries: Iterable[tuple[Sequence[str], T]] = ()) -> None:
        self._values: dict[str, tuple[T, ...]] = {}  # also holds each phrase's beginnings, with none
        for words, value in entries:
            key = ""
            for word in words:
                self._values.setdefault(key := f"{key} {word}" if key else word, ())
            if key and value not in self._values[key]:
                self._values[key] += (value,)

    def __bool__(self) -> bool:
        return bool(self._values)

    def every(self, words: Sequence[str]) -> Iterator[tuple[int, int, tuple[T, ...]]]:
        """Yield every match as its first word, the word after it and its values. The longer comes first."""
        table = self._values
        for first in [n for n, word in enumerate(words) if word in table]:
            key, stop, found = words[first], first + 1, []
            while (values := table.get(key)) is not None:
                if values:
                    found.append((first, stop, values))
                if stop == len(words):
                    break
                key, stop = f"{key} {words[stop]}", stop + 1
            yield from reversed(found)
