"""Notes on a terminal."""

import zlib
from collections.abc import Sequence
from typing import Protocol

from rich.text import Text

from finer.runtime.failures import printable

_COLOURS = ("cyan", "green", "yellow", "magenta", "bright_red", "bright_blue", "orange3", "spring_green2")


class Marked(Protocol):
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...
    @property
    def type(self) -> str: ...


def highlight(text: str, entities: Sequence[Marked]) -> Text:
    """The note with each entity coloured by type and followed by its type's name."""
    shown = Text()
    read = 0
    for entity in entities:
        colour = _COLOURS[zlib.crc32(entity.type.encode()) % len(_COLOURS)]
        shown.append(inert(text[read : entity.start]))
        shown.append(inert(text[entity.start : entity.end]), f"bold {colour}")
        shown.append(f"[{printable(entity.type)}]", f"dim {colour}")
        read = entity.end
    return shown.append(inert(text[read:]))


def inert(text: str) -> str:
    """Any kind of space or line end stays one; other control characters are spelt out."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return printable("\n".join("".join(" " if c.isspace() else c for c in line) for line in lines))
