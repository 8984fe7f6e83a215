"""The abbreviations that a note defines, as in "heart failure (HF)", after Schwartz and Hearst (2003)."""

import re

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
