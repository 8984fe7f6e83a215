"""Words and sentences, as offsets into text that is never altered."""

from itertools import chain

import numpy as np
import regex
from numpy.typing import NDArray

Offsets = NDArray[np.int64]

# A word is a run of letters and digits, or one other visible character, each with its accents. Control and
# format characters separate words, except the soft hyphen and the joiners that some scripts spell with.
_LETTER = r"[[\p{L}\p{N}\p{M}]--\p{Han}]"
_WORD = regex.compile(
    rf"{_LETTER}++(?:[\xad\u200c\u200d]{_LETTER}++)*+|[^\p{{Z}}\p{{Cc}}\p{{Cf}}\p{{Cs}}]\p{{M}}*+", regex.V1
)

_ABBREVIATION = (
    r"\b(?:\p{L}|(?i:drs?|dra|mrs?|ms|mx|prof|sra?|srta|jr|st|mt|ft|ave?|avda|rd|blvd|apt|dept|univ|hosp|inc"
    r"|no|vs|cf|fig|approx|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec))"
)
_NEWLINE = r"(?>\r\n?|\n)"
# A lone line break ends nothing, because notes are often wrapped in the middle of a name. A missed boundary
# only lengthens a window, while a false one takes a word's context away.
_BOUNDARY = regex.compile(
    rf"""
      [.!?] (?<!{_ABBREVIATION}\ ?\.) ["'”’)\]]*+ (?= \h*+{_NEWLINE} | \h++["'“‘(\[¿¡]?\p{{Lu}} )
    | \. (?<=\ \.) (?={_NEWLINE})                                # tokenised text, a sentence a line
    | [。！？]
    | {_NEWLINE} \h*+ (?= {_NEWLINE}                             # a blank line
                       | \p{{Lu}}[\w/\#()'-]{{0,24}}+ (?:\ [\w/\#()'-]{{1,24}}+){{0,3}} :\s  # "Field: value"
                       | (?:[-*•]|\d{{1,2}}[.)])\h )             # a list item
    """,
    regex.VERBOSE,
)


def find_words(text: str) -> tuple[list[str], Offsets]:
    """Return the words of `text`, and their (start, end) offsets in code points."""
    spans = [match.span() for match in _WORD.finditer(text)]
    offsets = np.fromiter(chain.from_iterable(spans), np.int64, 2 * len(spans)).reshape(-1, 2)
    return [text[start:end] for start, end in spans], offsets


def find_sentences(text: str, words: Offsets) -> list[int]:
    """Return the index of each sentence's first word, then the number of words."""
    cuts = np.searchsorted(words[:, 0], [match.end() for match in _BOUNDARY.finditer(text)])
    return sorted({0, *cuts.tolist(), len(words)})
