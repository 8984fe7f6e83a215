"""What a node serves and why, for `finer node status`, `releases` and `report`."""

from typing import Any

from finer.learner.home import NodeHome
from finer.learner.serving import Serving


def serving_status(home: NodeHome) -> dict[str, Any]:
    controls = home.journal().controls()
    contest = controls.current_contest
    return {
        "release": controls.current,
        "pinned": controls.pinned,
        "promotion": home.settings.gate.promotion,
        "waiting": controls.waiting,
        "waiting_because": Serving(home).hold(controls) if controls.waiting else None,
        "is_incumbent": controls.defended,
        "contest": contest.model_dump(mode="json") if contest else None,
    }


def serving_lines(serving: dict[str, Any]) -> list[str]:
    notes = [text for key, text in (("is_incumbent", "the incumbent"), ("pinned", "PINNED")) if serving[key]]
    lines = [f"Serving: {', '.join([serving['release'] or 'nothing yet', *notes])}"]
    if waiting := serving["waiting"]:
        until = {
            "pinned": "`finer node pin --off`",
            "incumbent": "it beats the incumbent",
            "manual": "`finer node promote`",
        }.get(serving["waiting_because"], "the learner next runs")
        lines.append(f"  {waiting} passed the gate, and waits until {until}")
    if contest := serving["contest"]:
        behind = f"; it lacks or is behind on {', '.join(contest['behind_on'])}" * bool(contest["behind_on"])
        lines.append(
            f"  Its F1 is {contest['f1']:.1f} against the incumbent's {contest['incumbent_f1']:.1f}, on "
            f"{contest['mentions']:,} held-out mentions{behind}"
        )
    return lines


def releases_status(home: NodeHome) -> dict[str, Any]:
    journal = home.journal()
    controls, standing = journal.controls(), {report.release for report in journal.standing_reports()}
    rows = []
    for release in home.releases().releases():
        report = journal.report(name := release.version)
        states = {
            "serving": name == controls.current,
            "waiting": name == controls.waiting,
            "served_before": name in controls.served,
            "passed": name in standing,
            "rolled_back": report and report.accepted,
            "refused": report,
            "not_judged": True,
        }
        rows.append(
            {
                "release": name,
                "state": next(state for state, holds in states.items() if holds),
                "task": release.manifest.task,
                "created": release.manifest.created.isoformat(timespec="seconds"),
                "types": release.types,
            }
        )
    return {"releases": rows}


def releases_lines(report: dict[str, Any]) -> list[str]:
    if not (rows := report["releases"]):
        return ["This node has no releases yet."]
    width = max(len(row["release"]) for row in rows)
    return [f"{'release':<{width}}  {'state':<13}  task  {'made (UTC)':<16}  types"] + [
        f"{row['release']:<{width}}  {row['state'].replace('_', ' '):<13}  {row['task']:>4}  "
        f"{row['created'][:16].replace('T', ' ')}  {', '.join(row['types'])}"
        for row in rows
    ]
