"""What `finer aggregator status` reports. It reads the folder, so it works while the aggregator is down."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from finer.aggregator.home import AggregatorHome
from finer.aggregator.ledger import Round
from finer_core.files import is_locked


def status(home: AggregatorHome) -> dict[str, Any]:
    charter = home.identity.held_charter().charter
    due = home.settings.schedule.next_after(datetime.now(UTC))
    model = None
    if not home.history.is_empty():
        card = home.history.latest()
        model = {
            "version": card.ref.version,
            "task": card.task.number,
            "task_rounds": card.task_rounds,
            "teacher": card.task.teacher.version if card.task.teacher else None,
            "types": card.trained_types,
            "accepted_version": home.history.accepted().ref.version,
        }
    return {
        "federation": charter.name,
        "running": is_locked(home.lock),
        "charter_version": charter.version,
        "charter_expires": charter.expires.isoformat(),
        "sites": sorted(charter.sites),
        "next_round": due.isoformat() if due else None,
        "model": model,
        "rounds": [asdict(round) for round in home.ledger.recent(10)],
    }


def status_lines(report: dict[str, Any]) -> list[str]:
    lines = [
        f"{report['federation']}: the aggregator is {'running' if report['running'] else 'NOT running'}",
        f"Charter: version {report['charter_version']}, expires {report['charter_expires'][:10]}",
        f"Sites: {', '.join(report['sites']) or 'none'}",
        f"Next round: {report['next_round'] or 'on demand'}",
    ]
    if model := report["model"]:
        teacher = "" if model["teacher"] is None else f", teacher {model['teacher']}"
        lines.append(
            f"Model {model['version']}: task {model['task']}, {model['task_rounds']} rounds{teacher}"
        )
        lines.append(f"Types: {', '.join(model['types']) or 'none yet'}")
    return lines + [describe_round(Round(**round)) for round in report["rounds"]]


def describe_round(round: Round) -> str:
    if round.state == "requested":
        return f"Round {round.number}: queued"
    if round.state == "running":
        waiting = f", waiting for {', '.join(round.waiting_for)}" if round.waiting_for else ""
        line = f"Round {round.number}: at {round.step}{waiting}"
    else:
        line = f"Round {round.number} {round.state}: {round.detail}"
    gone = "; ".join(f"{site} at {why}" for site, why in round.dropped.items() if site not in round.detail)
    return f"{line} (out: {gone})" if gone else line
