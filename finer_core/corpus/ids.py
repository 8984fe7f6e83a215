"""Tells which ids look alike: they differ only as spreadsheets and people change them."""

import re
import unicodedata
from typing import Literal

Verdict = Literal["same", "distinct"]
"""An operator's word on whether ids that look alike name one thing."""

_FLOAT = re.compile(r"(\d+)(?:\.0+|,00?)")  # not 10,000
_LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")
_FIRST_NUMBER = re.compile(r"(\D*)(\d.*)")
_WIDEST = 20


def fold(id: str) -> str:
    """Return what an id keeps through case, spaces, character width, leading zeros and a whole number's `.0`.

    Stores keep hashes of the result, so it never changes.
    """
    letters = "".join(unicodedata.normalize("NFKC", id).casefold().split())
    if not letters.isascii():
        letters = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return _LEADING_ZEROS.sub("", whole[1] if (whole := _FLOAT.fullmatch(letters)) else letters)


def respellings(id: str) -> set[str]:
    """Return the usual ids that look like this one, to try where only a hash of the spelling was kept."""
    forms = {id, id.strip(), folded := fold(id)}
    if parts := _FIRST_NUMBER.fullmatch(folded):
        forms |= {parts[1] + parts[2].rjust(width, "0") for width in range(_WIDEST + 1)}
    if folded.isdecimal():
        return forms | {f"{folded}.0", f"{folded}.00", f"{folded},0"}
    cased = {case(form) for form in forms for case in (str, str.lower, str.upper, str.capitalize)}
    return {form for form in cased if fold(form) == folded}
