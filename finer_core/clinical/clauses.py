"""Cuts a note into the stretches that a cue can reach across: sentences, lines, and the items of a list."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from finer_core.clinical.reading import Line, Reading
from finer_core.clinical.sections import Section

_STOPS = frozenset(".;!?|。")
_WRAPPED, _WRAPPED_IN_CAPITALS = 45, 60  # characters, from which a line may have been broken for its length


class Clause(NamedTuple):
    """Tokens from `first` up to `stop`. An `item` goes on from the last clause that ended in a colon."""

    first: int
    stop: int
    item: bool


def find_clauses(note: Reading, sections: Sequence[Section]) -> Iterator[Clause]:
    """Yield the clauses in order. A heading is in none."""
    cuts = {n + 1: False for n, word in enumerate(note.words) if word in _STOPS and _stops(note, n)}
    listing, bullets = False, None
    for before, line in zip(note.lines, note.lines[1:], strict=False):
        bulleted, apart = line.body > line.first, note.tokens.line_breaks(line.first) > 1
        if note.words[before.stop - 1] == ":" and (bulleted or not (line.colon or apart)):
            listing, bullets = True, bulleted
        elif line.first not in cuts and not (bulleted or apart) and _wraps(note, before, line):
            continue
        elif bulleted != bullets or (not bulleted and (apart or line.colon or line.first in cuts)):
            listing = False
        cuts[line.first] = listing
        if line.body - 1 > line.first:
            cuts.pop(line.body, None)  # the full stop of "1."
    headings = {section.first: section.stop for section in sections}
    cuts |= {0: False, len(note.words): False} | dict.fromkeys(headings, False)
    edges = sorted(cuts)
    for first, stop in pairwise(edges):
        yield Clause(min(headings.get(first, first), stop), stop, cuts[first])


def _stops(note: Reading, index: int) -> bool:
    """Return whether a sign such as a full stop ends a sentence."""
    tokens, word, before = note.tokens, note.words[index], note.word(index - 1)
    if note.inside[index + 1] or index + 1 == len(note.words):
        return False
    if word == "?":  # not in "?pneumonia", nor in "Fever? No"
        return before.isalnum() and not tokens.gap(index) and note.cues.get(index, (0,))[0] <= index + 1
    if word != ".":
        return True
    capital = tokens.written(index + 1).istitle()
    if before in note.language.abbreviations or not (tokens.gap(index + 1) or capital):
        return False
    initial = len(before) == 1 and before.isalpha() and not note.covered[index - 1]
    return capital or not initial


def _wraps(note: Reading, before: Line, line: Line) -> bool:
    """Return whether a line goes on with the sentence of the one before."""
    last, joiners = before.stop - 1, note.language.joiners
    if note.inside[line.first]:
        return True
    if line.colon:
        return False
    if (
        note.words[last] in joiners
        or note.words[last] in note.language.unfinished
        or note.words[last] in ",/("
    ):
        return True
    written, length = note.tokens.written(line.first), len(note.tokens.written(before.first, before.stop))
    if written.istitle() and len(written) > 1:
        return False
    if note.words[line.first] in joiners or note.words[line.first] in note.language.copulas:
        return True
    for first in range(max(before.first, last - 4), before.stop):
        if (cue := note.cues.get(first)) and cue.stop >= before.stop:
            positions = {meaning.position for meaning in cue.meanings}
            answers = "after" in positions and (
                note.covered[first - 1] or note.word(first - 1) in (":", "?", "-")
            )
            if cue.stop > before.stop or (positions & {"before", "near"} and not answers):
                return True
            break
    stops = (n for n in range(last, before.first, -1) if note.words[n] in _STOPS and _stops(note, n))
    unfinished = not any(note.covered[next(stops, before.first) : before.stop]) and note.words[last].isalpha()
    if written.islower():
        return length >= _WRAPPED or (unfinished and not before.colon)
    return length >= _WRAPPED_IN_CAPITALS and line.first not in note.cues
