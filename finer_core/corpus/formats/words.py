"""Tells a note's words from what else a column may hold: ids, links, tags or whole sentences."""

import re
from collections.abc import Sequence

from finer_core.errors import FinerError

# Universal Dependencies' parts of speech, the Penn Treebank's, and CoNLL's stand-in for one.
PARTS_OF_SPEECH = re.compile(
    r"ADJ|ADP|ADV|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB|X|CC|CD|DT|EX|FW|HYPH|IN"
    r"|JJ[RS]?|LS|MD|NNP?S?|PDT|POS|PRP\$?|RB[RS]?|RP|TO|UH|VB[DGNPZ]?|WDT|WP\$?|WRB|-[LR]RB-|-X-"
)
_LINK = re.compile(
    r"(?:[\w+-]+:|\.{0,2})[/\\]+[^/\\\s]+[/\\.]\S+|[\w/\\.-]+\.(?:txt|html?|json|pdf|docx?|rtf)"
)
# Has a digit, is joined as no word is, or is a tag, a stand-in, or the scheme that was cut off a link.
_CODE = re.compile(r"\d|\w[\\_=|]\w|\w[:/]+[A-Z/]|^(?:O|[BIESLU]-[A-Z].*|_|https?|gs)$")
_LETTER = re.compile(r"[^\W\d_]")
_LONGEST = 300
_OTHERS_TO_A_WORD = 20
"""Even a page of laboratory values has a word for every so many numbers."""
_TOO_FEW_TO_TELL = 2


def are_words(cells: Sequence[str]) -> bool:
    """Say whether some of the cells are plainly words, and all together could be a note's tokens."""
    return any(map(_is_word, cells)) and _instead(cells) is None


def require_words(cells: Sequence[str], where: str) -> None:
    """Refuse tokens that are not words. `where` names the file and the column."""
    if found := _instead(cells):
        raise FinerError(
            f"{where} holds {found}, not the words of a note. If the words are elsewhere, say where with "
            "--text-column. Otherwise export the notes' own text, a token at a time or as canonical JSONL."
        )


def _instead(cells: Sequence[str]) -> str | None:
    """Name what the cells hold in place of words, if anything."""
    cells = [cell[:_LONGEST] for cell in cells]
    words, links = sum(map(_is_word, cells)), sum(bool(_LINK.fullmatch(cell)) for cell in cells)
    if links > words:
        return "links or file names"
    if 2 * sum(len(cell.split()) > 2 for cell in cells) > len(cells):
        return "whole phrases"
    if sum(map(_is_code, cells)) > max(_OTHERS_TO_A_WORD * words, _TOO_FEW_TO_TELL):
        return "ids, numbers or tags"
    return None


def _is_code(cell: str) -> bool:
    return bool(_CODE.search(cell) or PARTS_OF_SPEECH.fullmatch(cell) or _LINK.fullmatch(cell[:_LONGEST]))


def _is_word(cell: str) -> bool:
    return _LETTER.search(cell) is not None and not _is_code(cell)
