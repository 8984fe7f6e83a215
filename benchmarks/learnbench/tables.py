"""The figures of the runs as Markdown tables."""

from collections.abc import Mapping
from statistics import fmean, stdev
from typing import Any

from benchmarks.learnbench.suite import REVIEW_METHODS, REVIEW_ORDERS

_COLUMNS = ("Mean micro", "Mean macro", "Last micro", "Last macro", "First task's loss", "Mean macro, devel")
_Z_95 = 1.96


def render(figures: Mapping[str, Any]) -> str:
    lines = []
    for table in ("pg2", "pg1", "meddocan"):
        lines += ["", f"| {table} | {' | '.join(_COLUMNS)} |", "|---|" + "--:|" * len(_COLUMNS)]
        runs = {
            name.removeprefix(f"{table} "): run for name, run in figures.items() if name.startswith(table)
        }
        for name, run in sorted(runs.items(), key=lambda item: -fmean(item[1]["macro"])):
            micro, macro, first = run["micro"], run["macro"], run["first_task_micro"]
            cells = (fmean(micro), fmean(macro), micro[-1], macro[-1], first[0] - first[-1])
            devel = f"{fmean(run['devel_macro']):.1f}" if run["devel_macro"] else ""
            lines.append(f"| {name} | {' | '.join(f'{cell:z.1f}' for cell in cells)} | {devel} |")
    lines += ["", "| review | Step 1 | Step 2 | Step 3 | Step 4 |", "|---|--:|--:|--:|--:|"]
    for method in REVIEW_METHODS:
        orders = [
            figures[name]["macro"] for order in REVIEW_ORDERS if (name := f"{order} {method}") in figures
        ]
        if len(orders) > 1:
            lines.append(f"| {method} | {' | '.join(map(_with_error_bound, zip(*orders, strict=True)))} |")
    return "\n".join(lines)


def _with_error_bound(scores: tuple[float, ...]) -> str:
    """Xia et al. 2022, Eq. 13, over the type orders."""
    return f"{fmean(scores):.1f} ± {_Z_95 * stdev(scores) / len(scores) ** 0.5:.1f}"
