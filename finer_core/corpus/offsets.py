"""Finds out how a file's offsets count, and turns them into code points of the note."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, product

from finer_core.corpus.raw_documents import Mention, RawDocument
from finer_core.corpus.report import Finding, Report
from finer_core.decoding import BOM
from finer_core.errors import FinerError

# What one character adds to an offset.
_UNITS: dict[str, Callable[[str], int]] = {
    "": lambda character: 1,
    "UTF-16 units": lambda character: 1 + (character > "\uffff"),
    "UTF-8 bytes": lambda character: len(character.encode()),
    "a letter and its separate accent as one": lambda character: int(not unicodedata.combining(character)),
}
_LINE_ENDS = {"": None, "a Windows line end as one character": 1, "each line end as two characters": 2}
_BROWSER = ("UTF-16 units", "a Windows line end as one character")
# White space that a note can gain when it is pasted or saved.
_PADDING = {
    "no white space before the first word": re.compile(r"\A\s+"),
    "no spaces at the ends of lines": re.compile(r"(?<![ \t])[ \t]+(?=[\r\n])"),
}
_LINE_END = re.compile(r"\r{0,2}\n|\r")


def align(raw: RawDocument, report: Report) -> tuple[str, Sequence[Mention]]:
    """Return the note without a byte order mark, and its mentions with offsets into that.

    Offsets are changed only when one way of counting makes every quoted text match. Without quotes nothing
    proves a repair, so offsets that look shifted are refused, unless a browser's known habits explain them.
    """
    text, mentions = raw.text, raw.mentions
    if raw.exact:
        return _without_bom(text, mentions)
    quoted = any(mention.quote is not None for mention in mentions)
    misfits = [mention for mention in mentions if not fits(text, mention)]
    if quoted and misfits:
        for _, recounted in _recount(text, mentions, quoted=True):
            wrong = [mention for mention in recounted if not fits(text, mention)]
            if not wrong:
                report.note(Finding.OFFSETS, misfits[0].place)
                return _without_bom(text, recounted)
            if len(wrong) < len(misfits):
                places = {mention.place for mention in wrong}
                misfits = [mention for mention in mentions if mention.place in places]
        extended = [_extended(text, mention) for mention in mentions]
        if all(fits(text, mention) for mention in extended):
            for mention, whole in zip(mentions, extended, strict=True):
                report.note(Finding.END_SHORT, mention.place, whole is not mention)
            return _without_bom(text, extended)
    elif not quoted and raw.from_browser and (converted := _as_a_browser_counts(text, mentions)):
        report.note(Finding.BROWSER_OFFSETS, raw.place)
        return _without_bom(text, converted)
    elif not quoted and (counting := suspected_counting(text, mentions)):
        raise FinerError(
            f"{raw.place}: the spans miss the edges of words, and would meet them if the offsets count "
            f"{counting}. Write offsets in code points, or give each span its text so that they can be "
            "checked and repaired."
        )
    if misfits:
        raise _misfit(text, misfits[0])
    return _without_bom(text, mentions)


def suspected_counting(text: str, mentions: Sequence[Mention]) -> str | None:
    """Name a way of counting under which spans that miss the edges of words would all meet them."""
    if all(fits(text, mention) for mention in mentions) and _ragged_edges(text, mentions) < 2:
        return None
    for counting, recounted in _recount(text, mentions, quoted=False):
        if all(fits(text, mention) for mention in recounted) and not _ragged_edges(text, recounted):
            return counting
    return None


def inside_word(text: str, offset: int) -> bool:
    """Say whether `offset` lies between two letters or digits."""
    return 0 < offset < len(text) and text[offset - 1 : offset + 1].isalnum()


def _extended(text: str, mention: Mention) -> Mention:
    """Make the mention's end exclusive, if it was the position of the quote's last character."""
    start, end = mention.pieces[0]
    if len(mention.pieces) > 1 or fits(text, mention) or text[start : end + 1] != mention.quote:
        return mention
    return replace(mention, pieces=((start, end + 1),))


def _as_a_browser_counts(text: str, mentions: Sequence[Mention]) -> list[Mention] | None:
    """Recount the mentions in the way that leaves the fewest edges ragged, if that mends two in three."""

    def raggedness(spans: Sequence[Mention]) -> float:
        return _ragged_edges(text, spans) if all(fits(text, span) for span in spans) else math.inf

    if not (stated := raggedness(mentions)):
        return None
    ways = (
        recounted
        for counting, recounted in _recount(text, mentions, quoted=False)
        if counting in (*_BROWSER, " and ".join(_BROWSER))
    )
    best = min(ways, key=raggedness, default=None)
    # Spans that run off the note prove the stated offsets wrong, but not the others right.
    allowed = stated / 3 if stated < math.inf else len(mentions) / 3
    return best if best and raggedness(best) <= allowed else None


def fits(text: str, mention: Mention) -> bool:
    """Say whether the mention lies within the text and, but for white space, matches its quote."""
    if not all(0 <= start <= end <= len(text) for start, end in mention.pieces):
        return False
    if mention.quote is None:
        return True
    found = " ".join(text[start:end] for start, end in mention.pieces)
    return found == mention.quote or _essence(found) == _essence(mention.quote)


def _essence(text: str) -> str:
    return unicodedata.normalize("NFC", "".join(text.replace(BOM, "").split()))


def _ragged_edges(text: str, mentions: Sequence[Mention]) -> int:
    return sum(
        (inside_word(text, start) or text[start].isspace())
        + (inside_word(text, end) or text[end - 1].isspace())
        # A span shifted to the right starts in its first word and takes in the full stop after its last.
        + (inside_word(text, start) and text[end - 1] in ".,;:")
        for mention in mentions
        for start, end in mention.pieces
        if start < end
    )


def _recount(text: str, mentions: Sequence[Mention], *, quoted: bool) -> Iterator[tuple[str, list[Mention]]]:
    """Yield the mentions under each other way of counting that makes a difference in `text`."""
    marks = [""]
    if text.startswith(BOM):
        marks.append("no byte order mark")
    elif quoted:
        marks.append("a byte order mark that the text has lost")
    units = [""] if text.isascii() else list(_UNITS)
    paddings = ["", *(name for name, pattern in _PADDING.items() if pattern.search(text))]
    for padding, unit, line_end, mark in product(paddings, units, _LINE_ENDS, marks):
        if not (unit or line_end or mark or padding):
            continue
        widths = list(map(_UNITS[unit], text)) if unit else [1] * len(text)
        if width := _LINE_ENDS[line_end]:
            for match in _LINE_END.finditer(text):
                widths[match.start() : match.end()] = [width] + [0] * (len(match[0]) - 1)
        for match in _PADDING[padding].finditer(text) if padding else ():
            widths[match.start() : match.end()] = [0] * len(match[0])
        origin = 0
        if mark and text.startswith(BOM):
            widths[0] = 0
        elif mark:
            origin = _UNITS[unit](BOM)
        counted = list(accumulate(widths, initial=origin))
        yield (
            " and ".join(filter(None, (unit, line_end, mark, padding))),
            [
                replace(m, pieces=tuple((_index(counted, a), _index(counted, b)) for a, b in m.pieces))
                for m in mentions
            ],
        )


def _index(counted: list[int], offset: int) -> int:
    """Return the last position with that offset, or -1 outside the text or inside a character."""
    index = bisect_right(counted, offset) - 1
    return index if counted[index] == offset else -1


def _without_bom(text: str, mentions: Sequence[Mention]) -> tuple[str, Sequence[Mention]]:
    shift = len(text) - len(text.lstrip(BOM))
    if not shift:
        return text, mentions
    return text[shift:], [
        replace(m, pieces=tuple((max(a - shift, 0), max(b - shift, 0)) for a, b in m.pieces))
        for m in mentions
    ]


def _misfit(text: str, mention: Mention) -> FinerError:
    span = ";".join(f"{start}-{end}" for start, end in mention.pieces)
    if any(start > end for start, end in mention.pieces):
        cause = "ends before it starts"
    elif any(start < 0 or end > len(text) for start, end in mention.pieces):
        cause = f"lies outside the note, which has {len(text):,} characters"
    else:
        cause = "does not match its own text, however line ends and characters are counted"
    return FinerError(
        f"{mention.place}: span {span} {cause}. The note may have been edited after it was annotated: "
        "export both again, or correct the offsets."
    )
