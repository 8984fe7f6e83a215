"""`finer node releases --html`: each type's F1 over releases, in one file with no script and no note text."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

from finer.node.storage.directory import NodeDirectory
from finer.node.storage.gate_history import GateReport
from finer_core.federation.gate import ALL_TYPES, TypeCheck
from finer_core.files import write_atomic
from finer_core.text.scoring import Counts

_RELEASES = 60
_LEFT, _TOP, _WIDTH, _HEIGHT = 32, 10, 280, 120
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 66rem;
  margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem; margin-bottom: .2rem; overflow-wrap: anywhere }
p, small { color: #4a525b } p svg { width: 16px; height: 16px; vertical-align: -3px }
.key { margin-right: 1.2rem; white-space: nowrap }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 19rem), 1fr)); gap: 1.4rem }
figure { margin: 0 } figcaption { font-weight: 600; overflow-wrap: anywhere }
small { display: block; font-weight: 400 } text { font-size: 12px; fill: #4a525b }
.grid { stroke: #dfe3e8 } .served { stroke: #00875f; stroke-width: 2; stroke-dasharray: 3 3 }
polyline { fill: none; stroke: #0b5cad; stroke-width: 2 }
.passed { fill: #0b5cad } .unverified { fill: #fff; stroke: #0b5cad; stroke-width: 1.5 }
.refused { stroke: #c2410c; stroke-width: 2.5 }
"""


def write_chart(home: NodeDirectory, path: Path) -> None:
    """Chart the gate's reports on the newest releases, pruned ones too."""
    reports, served = home.journal.gate.reports(_RELEASES), home.journal.serving.state().current
    by_type: dict[str, dict[int, TypeCheck]] = {}
    for position, report in enumerate(reports):
        # The gate's own check of all types leaves out those that are new.
        total = sum((check.counts for check in report.checks), Counts())
        for check in (
            TypeCheck(type=ALL_TYPES, status=report.status, counts=total, best=None),
            *report.checks,
        ):
            by_type.setdefault(check.type, {})[position] = check
    measured = sorted(
        (name for name, checks in by_type.items() if any(check.counts.support for check in checks.values())),
        key=lambda name: (name != ALL_TYPES, name),
    )
    figures = "".join(_figure(name, by_type[name], reports, served) for name in measured)
    unmeasured = ", ".join(sorted(set(by_type) - {*measured, ALL_TYPES}))
    keys = {kind: _mark(kind, 8, 8, "") for kind in ("passed", "unverified", "refused")}
    keys["served now"] = '<path class="served" d="M8 0v16"/>'
    legend = " ".join(
        f'<span class="key"><svg viewBox="0 0 16 16" aria-hidden="true">{mark}</svg> {kind}</span>'
        for kind, mark in keys.items()
    )
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>FINER releases</title><style>{_STYLE}</style></head><body>
<h1>Releases at {escape(home.identity.name)}</h1>
<p>Exact-span F1 on this site's hold-out, as it was when the gate judged each model.</p>
<p>{legend}</p>
<main>{figures or "<p>No release has been scored on a held-out mention yet.</p>"}</main>
{f"<p>No held-out mention: {escape(unmeasured)}.</p>" if unmeasured else ""}
</body></html>
"""
    write_atomic(path, page.encode())


def _figure(
    name: str, checks: Mapping[int, TypeCheck], reports: Sequence[GateReport], served: str | None
) -> str:
    def x(position: int) -> float:
        return _LEFT + _WIDTH * (position + 0.5) / len(reports)

    def y(f1: float) -> float:
        return _TOP + _HEIGHT * (1 - f1 / 100)

    parts, bottom = [], _TOP + _HEIGHT
    for tick in range(0, 101, 25):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}h{_WIDTH}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(tick) + 4:.1f}" text-anchor="end">{tick}</text>')
    for position, report in enumerate(reports):
        if position % (1 + len(reports) // 11) == 0:
            label = report.model.version
            parts.append(f'<text x="{x(position):.1f}" y="{bottom + 18}" text-anchor="middle">{label}</text>')
        if report.release == served:
            parts.append(f'<path class="served" d="M{x(position):.1f} {_TOP}V{bottom}"/>')
    parts.append(f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 34}" text-anchor="middle">model</text>')
    scored = {position: check for position, check in checks.items() if check.counts.support}
    line = " ".join(
        f"{x(n):.1f},{y(check.counts.f1):.1f}" for n, check in scored.items() if reports[n].accepted
    )
    parts.append(f'<polyline points="{line}"/>')
    for position, check in scored.items():
        kind, counts = check.status if reports[position].accepted else "refused", check.counts
        words = f"{reports[position].release}: F1 {counts.f1:.1f} on {counts.support:,} mentions, {kind}"
        parts.append(_mark(kind, x(position), y(counts.f1), words))
    last = next((check for n, check in scored.items() if reports[n].release == served), None)
    now = f"Served: F1 {last.counts.f1:.1f} on {last.counts.support:,} mentions" if last else "Not served"
    return (
        f"<figure><figcaption>{escape(name)}<small>{now}</small></figcaption>"
        f'<svg viewBox="0 0 {_LEFT + _WIDTH + 4} {bottom + 40}" role="img" '
        f'aria-label="F1 of {escape(name)} by model">{"".join(parts)}</svg></figure>'
    )


def _mark(kind: str, x: float, y: float, words: str) -> str:
    title = f"<title>{escape(words)}</title>"
    if kind == "refused":
        return f'<path class="refused" d="M{x - 4:.1f} {y - 4:.1f}l8 8m0 -8l-8 8">{title}</path>'
    return f'<circle class="{kind}" cx="{x:.1f}" cy="{y:.1f}" r="3.5">{title}</circle>'
