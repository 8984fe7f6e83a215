"""Tells whether a text is an amended version of a note, and carries the note's spans over to it."""

import re
from bisect import bisect_right
from collections import Counter
from dataclasses import replace

from rapidfuzz.distance import Levenshtein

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
    runs = Levenshtein.editops(before, after).as_matching_blocks()
    if sum(run.size for run in runs) < needed:
        return None
    moved = {run.a + n: run.b + n for run in runs for n in range(run.size)}
    starts, spans = [word.start() for word in old], []
    for span in note.spans:
        first, last = (bisect_right(starts, at) - 1 for at in (span.start, span.end - 1))
        if first in moved and all(moved.get(n) == moved[first] + n - first for n in range(first, last + 1)):
            start, end = (new[moved[n]].start() - starts[n] for n in (first, last))
            spans.append(Span(span.start + start, span.end + end, span.type))
    return replace(note, text=text, spans=tuple(spans))
