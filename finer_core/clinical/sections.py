"""Finds a note's headings, and where the section under each ends."""

from collections.abc import Iterator
from typing import NamedTuple

from finer_core.clinical.reading import Line, Reading

ALLERGIES = "allergies"
DEFAULTS = {
    "family_history": ("subject", "other"),
    "past_history": ("time", "historical"),
    "instructions": ("time", "hypothetical"),
    ALLERGIES: ("allergen", "allergen"),
}
"""What a kind of section says of its entities, unless a cue says otherwise."""

_NO_ALLERGIES = frozenset(("nkda", "nka", "none", "no", "nil"))
_MARKUP = frozenset("*_#=-.")
_QUALIFIER_TOKENS = 4
_HEADING_TOKENS, _HEADING_LETTERS = 5, 6


class Section(NamedTuple):
    """A section from its `first` token, with a heading up to `stop`. With no `kind` it only ends another."""

    first: int
    stop: int
    kind: str | None


def find_sections(note: Reading) -> list[Section]:
    """Return the sections in order."""
    known, sections = list(_known_headings(note))[::-1], list[Section]()
    inline = False
    for line in note.lines:
        opens = bool(known) and known[-1].first <= (line.colon or line.body)
        if sections and sections[-1].kind and not opens and _ends(note, sections[-1], line, inline=inline):
            sections.append(Section(line.first, line.first, None))
        while known and known[-1].first < line.stop:
            sections.append(known.pop())
            inline = not _alone(note, max(sections[-1].stop, line.colon or 0), line)
    return sections


def _known_headings(note: Reading) -> Iterator[Section]:
    lines, free = iter(note.lines), 0
    line = next(lines, None)
    for first, stop, kinds in note.language.headings.every(note.words):
        while line and line.stop <= first:
            line = next(lines, None)
        if not line or first < free or stop > line.stop:
            continue
        if note.covered[first] and " ".join(note.words[first:stop]) in note.language.ambiguous_headings:
            continue
        after = stop
        while after < line.stop and after < stop + 2 and note.words[after] in "*_":
            after += 1
        if first == line.body:
            dashed = note.word(stop) == "-" and bool(note.tokens.gap(stop + 1))
            qualified = stop <= (line.colon or 0) <= stop + _QUALIFIER_TOKENS and note.word(stop) != "of"
            listed = line.first < first and note.words[line.first] not in "#*0"  # a bullet's word is an item
            found = qualified or dashed or (_alone(note, stop, line) and not listed and _opens(note, line))
        else:
            starts = note.word(first - 1) in ".;!?" or note.tokens.written(first)[0].isupper()
            found = starts and note.word(after) == ":"
        if found:
            yield Section(first, free := stop, kinds[-1])


def _alone(note: Reading, stop: int, line: Line) -> bool:
    """Return whether nothing but signs follows a heading on its line."""
    return all(note.words[n] in _MARKUP or note.words[n] == ":" for n in range(stop, line.stop))


def _opens(note: Reading, line: Line) -> bool:
    """Return False for a line that may be the tail of a wrapped sentence, or an item such as "Allergies."."""
    capital = note.tokens.written(line.body)[0].isupper()
    return note.words[line.stop - 1] != "." and (capital or note.tokens.line_breaks(line.first) > 1)


def _ends(note: Reading, section: Section, line: Line, *, inline: bool) -> bool:
    """Return whether a line without a known heading ends a section.

    A section with a default ends sooner, since it would otherwise give the patient's finding to a relative.
    """
    tokens, stop = note.tokens, line.colon or line.stop
    apart, plain = tokens.line_breaks(line.first) > 1, line.body == line.first
    if section.kind in DEFAULTS and inline and apart and plain:
        return True
    if (
        section.kind == ALLERGIES
        and inline
        and not _NO_ALLERGIES.isdisjoint(note.words[section.stop : section.stop + 3])
    ):
        return True
    if not plain or any(note.covered[line.first : stop]):
        return False
    written = tokens.written(line.first, stop)
    if section.kind in DEFAULTS and line.colon:
        if any(n in note.cues for n in range(line.first, stop)):  # "Mother:", "Call if:"
            return False
        alike = written.isupper() == tokens.written(section.first, section.stop).isupper()
        return inline or apart or (alike and (written.isupper() or line.colon + 1 == line.stop))
    short = line.stop - line.first <= _HEADING_TOKENS and _alone(note, stop, line)
    titled = section.kind in DEFAULTS and written.istitle() and not note.cues.keys() & range(line.first, stop)
    long_enough = len(written) >= _HEADING_LETTERS and written[-1].isalpha()
    return apart and short and long_enough and (written.isupper() or (titled and len(written.split()) > 1))
