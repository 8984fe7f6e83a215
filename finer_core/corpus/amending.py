"""Tells whether a text is an amended version of a note, and carries the note's spans over to it."""

import re
from bisect import bisect_right
from collections import Counter
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import takewhile

from finer_core.text.spans import Document, Span

_WORD = re.compile(r"\w+|\S")
_SHARED = 0.75


def amended(note: Document, text: str) -> Document | None:
    """Return `note` with `text` for its own, and without the spans whose words were edited.

    Returns None if the two share, in order, under three quarters of the longer one's words.
    """
    old, new = list(_WORD.finditer(note.text)), list(_WORD.finditer(text))
    before, after = [word[0] for word in old], [word[0] for word in new]
    needed = _SHARED * max(len(before), len(after))
    if (Counter(before) & Counter(after)).total() < needed:  # spares unlike texts the slow comparison
        return None
    runs = _common_runs(before, after)
    if sum(size for _, _, size in runs) < needed:
        return None
    moved = {first + n: to + n for first, to, size in runs for n in range(size)}
    starts, spans = [word.start() for word in old], []
    for span in note.spans:
        first, last = (bisect_right(starts, at) - 1 for at in (span.start, span.end - 1))
        if first in moved and all(moved.get(n) == moved[first] + n - first for n in range(first, last + 1)):
            start, end = (new[moved[n]].start() - starts[n] for n in (first, last))
            spans.append(Span(span.start + start, span.end + end, span.type))
    return replace(note, text=text, spans=tuple(spans))


def _common_runs(before: list[str], after: list[str]) -> list[tuple[int, int, int]]:
    """Return where each run of shared words starts in either list, and its length."""
    head = _agreeing(before, after)
    tail = _agreeing(before[head:][::-1], after[head:][::-1])
    ends = len(before) - tail, len(after) - tail
    middle = SequenceMatcher(a=before[head : ends[0]], b=after[head : ends[1]]).get_matching_blocks()
    return [(0, 0, head), *((head + a, head + b, size) for a, b, size in middle), (*ends, tail)]


def _agreeing(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))
