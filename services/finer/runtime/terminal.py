"""Notes and tables on a terminal."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from finer.runtime.failures import one_line, printable

if TYPE_CHECKING:
    from finer.client import Entity

_COLOURS = ("cyan", "green", "yellow", "magenta", "bright_red", "bright_blue", "orange3", "spring_green2")


def table(rows: Iterable[Sequence[object]], align: str) -> list[str]:
    """Lay rows out in columns, each aligned as its character of `align` says: < or >.

    Cells stay plain text and are never wrapped or cut, so the lines are the same in a pipe and a terminal.
    """
    columns = (Column(justify="right" if side == ">" else "left") for side in align)
    grid = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(one_line(cell)) for cell in row))
    lines = Console(width=1 << 20, height=1).render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def type_label(described: Mapping[str, Any]) -> str:
    """Name one of `TypeNames.described`, with its earlier names and whether it is retired."""
    notes = [f"was {name}" for name in described["earlier_names"]] + ["retired"] * described["retired"]
    return f"{described['name']} ({'; '.join(notes)})" if notes else str(described["name"])


def highlight(text: str, entities: Sequence["Entity"]) -> Text:
    """Return the note with each entity coloured and followed by its type. Entities must be in order."""
    shown = Text()
    read = 0
    for entity in entities:
        colour = _COLOURS[zlib.crc32(entity.type.encode()) % len(_COLOURS)]
        shown.append(inert(text[read : entity.start]))
        shown.append(inert(text[entity.start : entity.end]), f"bold {colour}")
        shown.append(f"[{one_line(', '.join([entity.type, *qualifiers(entity)]))}]", f"dim {colour}")
        read = entity.end
    return shown.append(inert(text[read:]))


def qualifiers(entity: "Entity") -> list[str]:
    """Return, in words, what keeps an entity from being the patient's present finding, and its best code."""
    said = entity.assertion
    axes = (said.certainty, said.time, said.subject) if said else ()
    words = [value for value in axes if value not in ("present", "current", "patient")]
    return (
        words + ["allergy"] * (entity.section == "allergies") + [c.code for c in (entity.concepts or ())[:1]]
    )


def inert(text: str) -> str:
    """Make a note safe to print: spaces and line ends stay, and other controls are spelt out."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return printable("\n".join("".join(" " if c.isspace() else c for c in line) for line in lines))
