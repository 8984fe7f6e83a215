"""The report's figures, as HTML and inline SVG. Every name from a corpus is escaped here."""

from collections.abc import Mapping, Sequence
from html import escape

from finer.simulate.results import NOTHING, Result, Step

_COLOURS = ("#0b5cad", "#d55e00", "#00875f", "#a8479a", "#b08900", "#3f9fd0", "#5b5b5b")
_DASHES = ("none", "7 4", "2 3")
_LEFT, _TOP, _WIDTH, _HEIGHT = 36, 10, 440, 250


def swatch(number: int) -> str:
    """Return a sample of the line with which run `number` is drawn, for a legend."""
    return (
        f'<svg class="swatch" viewBox="0 0 28 8" aria-hidden="true"><path d="M0 4H28" {_pen(number)}/></svg>'
    )


def line_chart(title: str, lines: Mapping[str, Sequence[float]], types: Sequence[int]) -> str:
    """Draw F1 by step, one line a run. `types` counts the types seen at each step."""
    floor = min(90, int(min(min(values) for values in lines.values()) // 10) * 10)
    ceiling = max(floor + 10, -int(-max(max(values) for values in lines.values()) // 10) * 10)

    def x(step: int) -> float:
        return _LEFT + _WIDTH * (step + 0.25) / (len(types) - 0.5)

    def y(score: float) -> float:
        return _TOP + _HEIGHT * (ceiling - score) / (ceiling - floor)

    parts = []
    for tick in range(floor, ceiling + 1, 10 if ceiling - floor > 30 else 5):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}h{_WIDTH}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(tick) + 4:.1f}" text-anchor="end">{tick}</text>')
    for step in range(0, len(types), 1 + len(types) // 18):
        parts.append(
            f'<text x="{x(step):.1f}" y="{_TOP + _HEIGHT + 17}" text-anchor="middle">{types[step]}</text>'
        )
    parts.append(
        f'<text x="{_LEFT + _WIDTH / 2}" y="{_TOP + _HEIGHT + 35}" text-anchor="middle">types seen</text>'
    )
    for number, (name, values) in reversed(list(enumerate(lines.items()))):
        points = " ".join(f"{x(step):.1f},{y(value):.1f}" for step, value in enumerate(values))
        parts.append(f'<polyline points="{points}" {_pen(number)}><title>{escape(name)}</title></polyline>')
        parts += [
            f'<circle cx="{x(step):.1f}" cy="{y(value):.1f}" r="3" fill="{_COLOURS[number % len(_COLOURS)]}">'
            f"<title>{escape(name)}: {value:.1f}</title></circle>"
            for step, value in enumerate(values)
        ]
    box = f"0 0 {_LEFT + _WIDTH + 4} {_TOP + _HEIGHT + 42}"
    return (
        f"<figure><figcaption>{title}</figcaption>"
        f'<svg viewBox="{box}" role="img" aria-label="{title} by step">{"".join(parts)}</svg></figure>'
    )


def heat_map(result: Result) -> str:
    """Tabulate each type's F1 after each task, and its forgetting: its best earlier F1 less its last."""
    head = "".join(f"<th>Task {number}</th>" for number in range(1, len(result.steps) + 1))
    rows = []
    for name in result.steps[-1].types:
        scores = [step.per_type.get(name) for step in result.steps]
        cells = "".join("<td></td>" if f1 is None else _shaded(f"{f1:.0f}", f1 / 100) for f1 in scores)
        lost = result.forgetting(name)
        last = "<td></td>" if lost is None else _shaded(f"{lost:z.1f}", max(lost, 0) / 50, warm=True)
        rows.append(f'<tr><th scope="row">{escape(name)}</th>{cells}{last}</tr>')
    return wide_table(f"<th>Type</th>{head}<th>Forgetting</th>", rows, "heat")


def confusion_matrix(step: Step) -> str:
    """Tabulate annotated types down and predicted types across, each cell shaded by its share of the row."""
    names = [*step.types, NOTHING]
    head = "".join(f'<th class="turned"><span>{escape(name) or "missed"}</span></th>' for name in names)
    rows = []
    for annotated in names:
        counts = step.confusion.get(annotated, {})
        cells = "".join(
            _shaded(str(counts[name]), counts[name] / sum(counts.values()), warm=name != annotated)
            if name in counts
            else "<td></td>"
            for name in names
        )
        rows.append(f'<tr><th scope="row">{escape(annotated) or "not annotated"}</th>{cells}</tr>')
    return wide_table(f"<th>Annotated ↓ predicted →</th>{head}", rows, "heat confusion")


def wide_table(head: str, rows: Sequence[str], kind: str) -> str:
    """Return a table of CSS class `kind` that scrolls sideways. `head` and `rows` are HTML already."""
    return f'<div class="wide"><table class="{kind}"><tr>{head}</tr>{"".join(rows)}</table></div>'


def _shaded(text: str, share: float, *, warm: bool = False) -> str:
    """Return a cell shaded by `share`, light enough at any share for dark text to stay readable."""
    return f'<td style="background:hsl({20 if warm else 208} 80% {98 - 36 * min(share, 1):.0f}%)">{text}</td>'


def _pen(number: int) -> str:
    colour, dash = _COLOURS[number % len(_COLOURS)], _DASHES[number // len(_COLOURS) % len(_DASHES)]
    return f'fill="none" stroke="{colour}" stroke-width="{2 if number else 3}" stroke-dasharray="{dash}"'
