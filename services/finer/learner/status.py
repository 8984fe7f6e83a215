"""What `finer node status` reports. It reads the folder, so it works while the node is down."""

from typing import Any

from finer.learner.home import NodeHome
from finer_core.files import is_locked


def status(home: NodeHome) -> dict[str, Any]:
    charter = home.identity.held_charter().charter
    counts, report, pointer = (
        home.examples().counts(),
        home.journal().last_report(),
        home.releases().pointer(),
    )
    gate = None
    if report:
        types = {
            check.type: {
                "status": check.status,
                "support": check.counts.support,
                "recall": check.counts.recall,
                "f1": check.counts.f1,
                "best_f1": check.best.f1 if check.best else None,
            }
            for check in report.checks
        }
        gate = {"release": report.release, "task": report.task, "accepted": report.accepted, "types": types}
    return {
        "site": home.identity.name,
        "federation": charter.name,
        "learner_running": is_locked(home.lock),
        "charter_version": charter.version,
        "charter_expires": charter.expires.isoformat(),
        "examples": {"training": counts.training, "holdout": counts.holdout, "covering": counts.by_type},
        "promoted": pointer.version if pointer else None,
        "gate": gate,
    }


def status_lines(report: dict[str, Any]) -> list[str]:
    examples = report["examples"]
    running = "running" if report["learner_running"] else "NOT running"
    lines = [
        f"{report['site']} in {report['federation']}: the learner is {running}",
        f"Charter: version {report['charter_version']}, expires {report['charter_expires'][:10]}",
        f"Examples: {examples['training']:,} for training, {examples['holdout']:,} held out",
        f"Annotates: {', '.join(examples['covering']) or 'nothing yet; use `finer node add`'}",
        f"Promoted release: {report['promoted'] or 'none yet'}",
    ]
    if gate := report["gate"]:
        lines.append(
            f"Gate: {'accepted' if gate['accepted'] else 'REFUSED'} {gate['release']}, of task {gate['task']}"
        )
        width = max(map(len, ["type", *gate["types"]]))
        lines.append(f"  {'type':<{width}}  mentions  recall     F1  best F1 before")
        for name, row in gate["types"].items():
            recall, f1, best = (
                f"{row[key]:.1f}" if row["support"] and row[key] is not None else "-"
                for key in ("recall", "f1", "best_f1")
            )
            lines.append(
                f"  {name:<{width}}  {row['support']:>8,}  {recall:>6}  {f1:>5}  {best:>14}  {row['status']}"
            )
    return lines
