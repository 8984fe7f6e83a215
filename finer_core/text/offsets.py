"""Offsets in the unit that a caller's language counts in."""

from collections.abc import Iterable, Sequence
from typing import Literal

from finer_core.text.spans import Entity

Unit = Literal["code_points", "utf16", "utf8"]


def length(text: str, unit: Unit) -> int:
    """Return the length of `text` in code points, UTF-16 code units or UTF-8 bytes."""
    if unit == "code_points" or text.isascii():
        return len(text)
    return len(text.encode()) if unit == "utf8" else len(text.encode("utf-16-le")) // 2


def offsets_in(text: str, entities: Sequence[Entity], unit: Unit) -> list[tuple[int, int]]:
    """Return the start and end in `unit` of each of `entities`, in one pass over the text."""
    if unit == "code_points" or text.isascii():
        return [(entity.start, entity.end) for entity in entities]
    at = counted_in(text, (offset for entity in entities for offset in entity[:2]), unit)
    return [(at[entity.start], at[entity.end]) for entity in entities]


def counted_in(text: str, offsets: Iterable[int], unit: Unit) -> dict[int, int]:
    """Return each offset in code points, given in any order, with its value in `unit`."""
    counted, read, units = {}, 0, 0
    for offset in sorted(set(offsets)):
        counted[offset] = units = units + length(text[read:offset], unit)
        read = offset
    return counted
