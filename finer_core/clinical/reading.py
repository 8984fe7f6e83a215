"""A note as assertion reads it: its tokens, which of them are in entities, its lines and its cues."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from finer_core.clinical.cues import AXES, PSEUDO, Language, Meaning, general
from finer_core.clinical.findings import Find
from finer_core.clinical.phrases import Tokens

_BULLETS = frozenset("-*•·‣◦▪●○>#")
_LABEL_TOKENS = 6


class Match(NamedTuple):
    """A cue: the token after it, and what it may mean."""

    stop: int
    meanings: tuple[Meaning, ...]


class Line(NamedTuple):
    """A line's first token, the first after any bullet, the token after the line, and its label's colon."""

    first: int
    body: int
    stop: int
    colon: int | None


class Reading:
    """What sections, clauses and scopes all need to know of a note."""

    def __init__(self, tokens: Tokens, entities: Sequence[Find], language: Language) -> None:
        self.tokens, self.language, self.words = tokens, language, general(tokens.words)
        size = len(self.words)
        self.extents = [
            (bisect_right(tokens.ends, e.start), bisect_left(tokens.starts, e.end)) for e in entities
        ]
        self.covered, self.inside = bytearray(size + 1), bytearray(size + 1)  # inside: with the token before
        self.starting: dict[int, list[int]] = {}
        for number, (first, stop) in enumerate(self.extents):
            if first < stop:
                self.starting.setdefault(first, []).append(number)
                self.covered[first:stop] = b"\1" * (stop - first)
                self.inside[first + 1 : stop] = b"\1" * (stop - first - 1)
        firsts = [n for n in range(size) if tokens.line_breaks(n)]
        self.lines = [
            self._line(first, stop) for first, stop in zip(firsts, [*firsts[1:], size], strict=False)
        ]
        self._bullets = {line.first for line in self.lines if line.body > line.first}
        self._minuses = {
            n
            for line in self.lines
            if self._has_signs(line.first, line.stop)
            for n in range(line.first, line.stop)
            if self._is_sign(n, "-")
        }
        self.cues: dict[int, Match] = {}
        free = 0
        for first, stop, meanings in language.cues.every(self.words):
            if first >= free and (counting := self._counting(first, stop, meanings)):
                self.cues[first], free = Match(stop, counting), stop

    def word(self, index: int) -> str:
        """Return a token as cues see it, or "" outside the note."""
        return self.words[index] if 0 <= index < len(self.words) else ""

    def _line(self, first: int, stop: int) -> Line:
        words, body = self.words, first
        while body < stop and words[body] in _BULLETS:
            body += 1
        if self._is_sign(first, "-") and self._has_signs(first, stop):
            body = first  # a minus, as in "-fever +cough"
        elif words[first] == "0" and self.word(first + 1) in (".", ")") and self.tokens.gap(first + 2):
            body = min(first + 2, stop)
        label = words[body : min(stop, body + _LABEL_TOKENS + 1)]
        named = ":" in label[1:] and label[0].isalpha() and "," not in label[: label.index(":")]
        return Line(first, body, stop, body + label.index(":") if named else None)

    def _is_sign(self, index: int, sign: str) -> bool:
        """Return whether a token is `sign`, at the very start of a word."""
        if self.word(index) != sign or self.tokens.gap(index + 1) or not self.word(index + 1).isalpha():
            return False
        return bool(self.tokens.gap(index)) or self.word(index - 1) in ",:;/("

    def _has_signs(self, first: int, stop: int) -> bool:
        """Return whether a line's dashes are minuses and no bullets: it has a plus, or one after a comma."""
        places = (n for n in range(first, stop) if self.words[n] in ("+", "-"))
        return any(
            self._is_sign(n, "+") or (self._is_sign(n, "-") and self.word(n - 1) == ",") for n in places
        )

    def _counting(self, first: int, stop: int, meanings: tuple[Meaning, ...]) -> tuple[Meaning, ...]:
        """Return what a phrase means where it stands."""
        if any(self.tokens.line_breaks(n) and not self.words[n].isalnum() for n in range(first + 1, stop)):
            return ()
        if PSEUDO in meanings:
            return (PSEUDO,)
        if self.words[first:stop] in (["-"], ["+"]):  # a sign only where it is no bullet, dash or sum
            loose = self.words[first] == "+" and self.tokens.gap(first) and self.word(stop).isalpha()
            if first in self._bullets or not (loose or self._is_sign(first, "+") or first in self._minuses):
                return ()
        if not self.inside[first] and self.words[first] in self.language.leading:
            return meanings
        if self.inside[first] or self.inside[stop]:  # "non" in "non-Hodgkin lymphoma" denies nothing
            return tuple(m for m in meanings if AXES.get(m.role) in ("subject", "time", "allergen"))
        return meanings
