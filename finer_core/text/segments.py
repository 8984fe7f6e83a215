"""Words and sentences, as offsets into text that is never altered."""

from collections.abc import Iterator

import numpy as np
import regex
from numpy.typing import NDArray

Offsets = NDArray[np.int64]

# A word is a run of letters and digits, or one other visible character, each with its accents. Control and
# format characters separate words, except the soft hyphen and the joiners that some scripts spell with.
_LETTER = r"[[\p{L}\p{N}\p{M}]--\p{Han}]"
_JOINER = r"[\xad\u200c\u200d]"
_SIGN = r"[^\p{Z}\p{Cc}\p{Cf}\p{Cs}]\p{M}*+"
WORD = regex.compile(rf"{_LETTER}++(?:{_JOINER}{_LETTER}++)*+|{_SIGN}", regex.V1)

# Context windows also end a word where a lost space shows, as in "2022Helen", "Vask14" and "RNHelen". Short
# codes such as "p53", "10mg" and "IgG" stay whole, and so does "MacDonald".
_SEAM = r"""
      (?<=\p{N}) (?= \p{Lu}\p{M}*+\p{Ll} | (?:\p{L}\p{M}*+){3} )
    | (?=\p{N}{2}) (?<=(?:\p{L}\p{M}*){3})
    | (?=\p{Lu}) (?<=(?:\p{Ll}\p{M}*){3})
    | (?=\p{Lu}\p{M}*+\p{Ll}\p{M}*+\p{Ll}) (?<=(?:\p{Lu}\p{M}*){2})
"""
UNSPACED = r"[[\p{L}\p{M}]&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Tibetan}\p{Line_Break=SA}]]"
_SPACED = rf"[\p{{M}}[{_LETTER}--{UNSPACED}]]"
_CONTEXT_WORD = rf"""
  (?=\S) (?:                                                   # lets the engine skip padding at once
      [A-Z]?[a-z]++ (?!{_SPACED}|{_JOINER})                    # most words, quickly
    | (?P<run> (?:{UNSPACED}\p{{M}}*+){{1,48}} )               # no spaces here: the tokenizer cuts it
    | {_SPACED} (?: (?!{_SEAM}) {_JOINER}? {_SPACED} )*+
    | \\[nrt] (?:%s)                                         # a line break that an export spelt out
    | {_SIGN}
  )
"""
# Where line breaks are real, "WARD\nurse" has none spelt out.
_IN_ONE_LINE, _IN_LINES = (
    regex.compile(_CONTEXT_WORD % on, regex.V1 | regex.X) for on in ("", r"(?!\p{Ll})")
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
    spans = [match.span() for match in WORD.finditer(text)]
    return [text[start:end] for start, end in spans], np.array(spans, np.int64).reshape(-1, 2)


def context_word(text: str) -> regex.Pattern[str]:
    """Return the pattern of a note's words in context windows. Its group is a run of an unspaced script."""
    return _IN_LINES if "\\" in text and regex.search(r"[\r\n]\S", text) else _IN_ONE_LINE


def sentence_ends(text: str) -> Iterator[int]:
    """Yield the offsets at which sentences end."""
    return (match.end() for match in _BOUNDARY.finditer(text, concurrent=False))


def find_sentences(text: str, words: Offsets) -> list[int]:
    """Return the index of each sentence's first word, then the number of words."""
    cuts = np.searchsorted(words[:, 0], list(sentence_ends(text)))
    return sorted({0, *cuts.tolist(), len(words)})
