"""What a node serves and why, for `finer node status`, `releases` and `report`."""

from typing import Any

from finer.node.releases.promotion import ReleaseManager
from finer.node.storage.directory import NodeDirectory
from finer.runtime.terminal import table
from finer_core.text.scoring import Scores


def serving_status(home: NodeDirectory) -> dict[str, Any]:
    """Return what is served, what waits and why, as the `serving` object of `node status --json`."""
    state = home.journal.serving.state()
    comparison = state.current_comparison
    return {
        "release": state.current,
        "pinned": state.pinned,
        "promotion": home.settings.gate.promotion,
        "waiting": state.waiting,
        "waiting_because": ReleaseManager(home).hold(state) if state.waiting else None,
        "is_incumbent": state.serves_incumbent,
        "contest": comparison.model_dump(mode="json") if comparison else None,
    }


def serving_lines(serving: dict[str, Any], *, answered_with: str | None = None) -> list[str]:
    """Lay out the result of `serving_status`. It says "Serving" only of what a tagger has `answered_with`."""
    notes = [text for key, text in (("is_incumbent", "the incumbent"), ("pinned", "PINNED")) if serving[key]]
    verb = "Serving" if answered_with and answered_with == serving["release"] else "Promoted"
    lines = [f"{verb}: {', '.join([serving['release'] or 'nothing yet', *notes])}"]
    if waiting := serving["waiting"]:
        until = {
            "pinned": "`finer node pin --off`",
            "incumbent": "it beats the incumbent",
            "manual": "`finer node promote`",
        }.get(serving["waiting_because"], "the learner next runs")
        lines.append(f"  {waiting} passed the gate, and waits until {until}")
    if comparison := serving["contest"]:
        f1, own, types = comparison["f1"], comparison["incumbent_f1"], ", ".join(comparison["behind_on"])
        behind = f"; it lacks or is behind on {types}" if types else ""
        lines.append(
            f"  Its F1 is {f1:.1f} against the incumbent's {own:.1f}, on "
            f"{comparison['mentions']:,} held-out mentions{behind}"
        )
    return lines


def releases_status(home: NodeDirectory) -> dict[str, Any]:
    """Return each kept release and its state, oldest first, as `node releases --json` prints them."""
    journal = home.journal
    state, in_force = journal.serving.state(), {report.release for report in journal.gate.reports_in_force()}
    rows = []
    for release in home.releases.releases():
        report = journal.gate.report(name := release.version)
        states = {
            "serving": name == state.current,
            "waiting": name == state.waiting,
            "served_before": name in state.served,
            "passed": name in in_force,
            "rolled_back": report and report.accepted,
            "refused": report,
            "not_judged": True,
        }
        judged = {
            check.type: check.counts for check in (report.checks if report else ()) if check.counts.support
        }
        scores = home.releases.scores(name) or judged
        rows.append(
            {
                "release": name,
                "state": next(state for state, holds in states.items() if holds),
                "task": release.manifest.task,
                "created": release.manifest.created.isoformat(timespec="seconds"),
                "types": release.types,
                "gate": report.status if report else None,
                "overall": Scores(scores).micro.figures() if scores else None,
                "scores": {type: counts.figures() for type, counts in scores.items()},
            }
        )
    return {"releases": rows}


def releases_lines(report: dict[str, Any]) -> list[str]:
    """Lay out the result of `releases_status`: a table of the releases, and one of their F1 by type."""
    if not (rows := report["releases"]):
        return ["This node has no releases yet."]
    cells = [
        (
            r["release"],
            r["state"].replace("_", " ") + ", UNVERIFIED" * (r["gate"] == "unverified"),
            r["task"],
            r["created"][:16].replace("T", " "),
            *(_cell(r["overall"], key) for key in ("support", "recall", "precision", "f1")),
            ", ".join(r["types"]),
        )
        for r in rows
    ]
    heads = ("release", "state", "task", "made (UTC)", "mentions", "recall", "prec.", "F1", "types")
    lines = table([heads, *cells], "<<><>>>><")
    if types := sorted({name for r in rows for name in r["scores"]}):
        grid = [[name, *(_cell(r["scores"].get(name), "f1") for r in rows)] for name in types]
        lines += ["", *table([["hold-out F1", *(r["release"] for r in rows)], *grid], "<" + ">" * len(rows))]
    return lines


def _cell(scores: dict[str, float] | None, key: str) -> str:
    return "-" if scores is None else format(scores[key], "," if key == "support" else ".1f")
