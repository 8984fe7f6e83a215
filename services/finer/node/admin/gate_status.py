"""The gate's last report, for `finer node status`."""

from collections.abc import Mapping
from typing import Any

from finer.node.releases.gate import unverified_types
from finer.node.storage.directory import NodeDirectory
from finer.runtime.terminal import table
from finer_core.federation.gate import ALL_TYPES, TypeCheck

_VERDICTS = {"passed": "accepted", "failed": "REFUSED", "unverified": "UNVERIFIED, passed"}


def gate_status(home: NodeDirectory) -> dict[str, Any] | None:
    """Return the `gate` object of `node status --json`, or None before the first model."""
    if (report := home.journal.gate.last_report()) is None:
        return None
    return {
        "release": report.release,
        "task": report.task,
        "accepted": report.accepted,
        "status": report.status,
        "finds_nothing": report.finds_nothing,
        "types": {check.type: _described(check) for check in report.checks},
        "overall": _described(report.overall) if report.overall else None,
        "served_unverified": unverified_types(home),
    }


def gate_lines(gate: dict[str, Any], names: Mapping[str, str]) -> list[str]:
    """Lay out the result of `gate_status` for the terminal, with `names` in place of the types' keys."""
    why = ": it finds next to nothing in this site's notes" if gate["finds_nothing"] else ""
    rows = [("type", "mentions", "recall", "F1", "best F1 before", "", "")]
    for name, row in (*gate["types"].items(), *([(ALL_TYPES, gate["overall"])] if gate["overall"] else ())):
        recall, f1, best = (
            f"{row[key]:.1f}" if row["support"] and row[key] is not None else "-"
            for key in ("recall", "f1", "best_f1")
        )
        rows.append(
            (
                names.get(name, name),
                f"{row['support']:,}",
                recall,
                f1,
                best,
                row["status"],
                _basis(row["other_notes"]),
            )
        )
    lines = [f"Gate: {_VERDICTS[gate['status']]} {gate['release']}, of task {gate['task']}{why}"]
    lines += [f"  {line}" for line in table(rows, "<>>>><<")]
    if unverified := [names.get(key, key) for key in gate["served_unverified"]]:
        lines.append(
            f"UNVERIFIED in the served release: {', '.join(unverified)}. This site's notes cannot show that "
            "it finds them. Add annotated ones with `finer node add --holdout`."
        )
    return lines


def _described(check: TypeCheck) -> dict[str, Any]:
    others = check.others and {
        "annotated": check.others.annotated,
        "support": check.others.counts.support,
        "found": check.others.counts.correct,
        "best_found": check.others.best.correct,
    }
    return {
        "status": check.status,
        **check.counts.figures(),
        "best_f1": check.best.f1 if check.best else None,
        "other_notes": others,
    }


def _basis(others: dict[str, Any] | None) -> str:
    if not others:
        return ""
    found = f"other notes: {others['found']:,} of {others['support']:,}"
    if not others["annotated"]:
        return f"{found} that the best finds"
    return f"{found}, and the best {others['best_found']:,}" if others["best_found"] else found
