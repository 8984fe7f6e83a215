"""Remove spans from a note."""

from collections.abc import Iterable
from typing import Literal

from finer_core.text.offsets import Unit, length
from finer_core.text.spans import Entity, Span

Style = Literal["placeholder", "mask"]


def redact(text: str, spans: Iterable[Entity | Span], style: Style, unit: Unit = "code_points") -> str:
    """Replace each span with [TYPE], or with as many asterisks as it is long in `unit`.

    Spans that overlap go together, under the first one's type. Spans that only touch stay apart.
    """
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end), merged[-1].type)
        else:
            merged.append(Span(span.start, span.end, span.type))
    parts = []
    read = 0
    for span in merged:
        cover = "*" * length(text[span.start : span.end], unit) if style == "mask" else f"[{span.type}]"
        parts += [text[read : span.start], cover]
        read = span.end
    return "".join([*parts, text[read:]])
