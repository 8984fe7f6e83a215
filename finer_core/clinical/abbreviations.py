"""The abbreviations that a note defines, as in "heart failure (HF)", after Schwartz and Hearst (2003)."""

import re
from collections.abc import Sequence
from itertools import pairwise

from finer_core.clinical.findings import Find

_DEFINITION = re.compile(r"\(([^\s(),;]{1,12}(?: [^\s(),;]{1,10})?)[),;]")
_BOUNDARY = re.compile(r"[.;:!?]\s|\n\s*\n")
_LOOKED_BACK = 200


def defined_abbreviations(text: str) -> dict[str, str]:
    """Return each short form with the long form of its first definition."""
    found: dict[str, str] = {}
    for match in _DEFINITION.finditer(text):
        short = match[1]
        if short not in found and short[0].isalnum() and any(map(str.isalpha, short)):
            words = _BOUNDARY.split(text[max(0, match.start() - _LOOKED_BACK) : match.start()])[-1].split()
            long = _long_form(short, " ".join(words[-min(len(short) + 5, 2 * len(short)) :]))
            if long and len(long) > len(short) and short not in long.split():
                found[short] = long
    return found


def paired_abbreviations(text: str, finds: Sequence[Find]) -> dict[str, str]:
    """Return each entity in capitals that is alone in brackets after a longer one of its type, with that one.

    This finds what the letters alone do not, as in "cisplatin (CDDP)".
    """
    found: dict[str, str] = {}
    for long, short in pairwise(finds):
        match = _DEFINITION.match(text, short.start - 1) if 0 < short.start - long.end <= 2 else None
        if (
            match
            and match.end(1) == short.end
            and long.type == short.type
            and len(match[1]) < long.end - long.start
            and sum(map(str.isupper, match[1])) > 1
        ):
            found.setdefault(match[1], text[long.start : long.end])
    return found


def _long_form(short: str, before: str) -> str | None:
    """Return the shortest end of `before` that has the letters in order, the first at a word's start."""
    letters, at = [c.lower() for c in short if c.isalnum()], len(before)
    for left in reversed(range(len(letters))):
        at -= 1
        while at >= 0 and (
            before[at].lower() != letters[left] or (not left and before[at - 1 : at].isalnum())
        ):
            at -= 1
        if at < 0:
            return None
    return before[before.rfind(" ", 0, at + 1) + 1 :]
