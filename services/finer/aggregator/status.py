"""What `finer aggregator status` reports. It reads the folder, so it works while the aggregator is down."""

import shutil
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from finer.aggregator.storage.directory import AggregatorDirectory
from finer.aggregator.storage.polls import Poll
from finer.aggregator.storage.round_store import Round
from finer.runtime.archive import last_backup
from finer.runtime.terminal import table, type_label
from finer_core.federation.features import FEATURES
from finer_core.files import is_locked
from finer_core.text.scoring import Scores

_WORK = {
    "check_in": "is gating the last model",
    "hand_back": "is sending a model back",
    "poll.prepare": "is working out its poll answers",
    "update.prepare": "is training",
    "update.mask": "is sending its update",
}
_STANDINGS = {
    "accepted": "accepted",
    "unverified": "UNVERIFIED",
    "outvoted": "kept over one site's refusal",
    "suspect": "REFUSED, and trained on all the same",
    "on_trial": "REFUSED, and trained on as a trial",
    "refused": "REFUSED and withdrawn",
}


def status(home: AggregatorDirectory) -> dict[str, Any]:
    """Return the report that `status --json` prints: the charter, sites, model and last ten rounds."""
    charter = home.charter
    due = home.settings.schedule.next_after(datetime.now(UTC))
    model = None
    if not home.registry.is_empty():
        card = home.registry.latest()
        model = {
            "version": card.ref.version,
            "published_at": home.registry.published_at(card.ref.version),
            "task": card.task.number,
            "task_rounds": card.task_rounds,
            "teacher": card.task.teacher.version if card.task.teacher else None,
            "types": card.trained_types,
            "restores": card.restores.version if card.restores else None,
            "accepted_version": home.registry.accepted().ref.version,
            "kept_versions": [kept.ref.version for kept in reversed(home.registry.kept())],
        }
    pinned = home.checks.check_set()
    seen, listed = home.rounds.last_seen(), home.rounds.features()
    lacking = {
        feature: [site for site in sorted(charter.sites) if site in listed and feature not in listed[site]]
        for feature in sorted(FEATURES)
    }
    return {
        "federation": charter.name,
        "running": is_locked(home.lock),
        "charter_version": charter.version,
        "charter_expires": charter.expires.isoformat(),
        "types": home.type_names.described(),
        "sites": sorted(charter.sites),
        "last_seen": {site: seen.get(site) for site in sorted(charter.sites)},
        "features_held_back": {feature: sites for feature, sites in lacking.items() if sites},
        "next_round": due.isoformat() if due else None,
        "tasks_paused": "tasks_paused" in home.flags,
        "restored": "restored" in home.flags,
        "last_backup": last_backup(home.folder) or None,
        "disk_free_bytes": shutil.disk_usage(home.folder).free,
        "model": model,
        "verdicts": _described(poll) if (poll := home.polls.newest()) else None,
        "refusals": [_described(poll) for poll in home.polls.refusals(5)],
        "refusals_in_a_row": home.polls.refusals_in_a_row(),
        "update_bound": home.settings.update_bound.model_dump(),
        "check_set": {"digest": pinned.digest, "texts": len(pinned.texts)} if pinned else None,
        "rounds": [asdict(round) for round in home.rounds.recent(10)],
    }


def status_lines(report: dict[str, Any]) -> list[str]:
    """Format a report from `status` for a terminal."""
    expired = datetime.fromisoformat(report["charter_expires"]) <= datetime.now(UTC)
    lines = [
        f"{report['federation']}: the aggregator is {'running' if report['running'] else 'NOT running'}",
        f"Charter: version {report['charter_version']}, {'EXPIRED' if expired else 'expires'} "
        + report["charter_expires"][:10],
        f"Sites: {', '.join(report['sites']) or 'none'}",
        f"Next round: {report['next_round'] or 'on demand'}",
        f"Last backup: {_ago(report['last_backup'])}. Disk: {report['disk_free_bytes'] / 1e9:,.1f} GB free",
    ]
    if model := report["model"]:
        labels = {row["key"]: type_label(row) for row in report["types"]}
        teacher = "" if model["teacher"] is None else f", teacher {model['teacher']}"
        restores = "" if model["restores"] is None else f", a rollback to model {model['restores']}"
        lines += [
            f"Model {model['version']}: task {model['task']}, {model['task_rounds']} rounds"
            f"{teacher}{restores}",
            f"Types: {', '.join(labels.get(key, key) for key in model['types']) or 'none yet'}",
            f"Weights kept: {', '.join(map(str, model['kept_versions']))}. "
            f"Newest that the sites accepted: {model['accepted_version']}",
        ]
    lines += _verdict_lines(report)
    for feature, sites in report["features_held_back"].items():
        lines.append(f"Feature {feature} is held back until these sites upgrade FINER: {', '.join(sites)}")
    if report["tasks_paused"]:
        lines.append("PAUSED by a rollback: no task opens until `finer aggregator resume`")
    if report["restored"]:
        lines.append("RESTORED from a backup: the next check-in takes back what the sites hold")
    for round in (Round(**fields) for fields in report["rounds"]):
        lines.append(describe_round(round))
        if round.state == "running" and report["running"]:
            lines += _hold_ups(round, report["last_seen"])
    return lines


def describe_round(round: Round) -> str:
    """Return one line on a round's step or outcome, with the sites that dropped out."""
    if round.state == "requested":
        return f"Round {round.number}: queued"
    if round.state == "running":
        waiting = f", waiting for {', '.join(round.waiting_for)}" if round.waiting_for else ""
        line = f"Round {round.number}: at {round.step}{waiting}"
    else:
        successor = f"; round {round.successor} takes its place" if round.successor else ""
        line = f"Round {round.number} {round.state}: {round.detail}{successor}"
    gone = [f"{site} at {why}" for site, why in round.dropped.items()]
    untold = "; ".join(words for words in gone if words not in round.detail)
    return f"{line} (out: {untold})" if untold else line


def _described(poll: Poll) -> dict[str, Any]:
    measured = {name: counts for name, counts in poll.holdout.items() if counts.support}
    return {
        **{
            name: getattr(poll, name) for name in ("version", "standing", "accepted", "rejected", "abstained")
        },
        "overall": Scores(poll.holdout).micro.figures() if measured else None,
        "types": {name: counts.figures() for name, counts in measured.items()},
    }


def _verdict_lines(report: dict[str, Any]) -> list[str]:
    def summary(poll: dict[str, Any]) -> str:
        f1 = f"; hold-out F1 {poll['overall']['f1']:.1f}" if poll["overall"] else ""
        return (
            f"model {poll['version']} {_STANDINGS[poll['standing']]}: {poll['accepted']} for, "
            f"{poll['rejected']} against, {poll['abstained']} abstained{f1}"
        )

    pinned, lines = report["check_set"], []
    if not all(report["update_bound"].values()):
        lines.append("Updates are NOT bounded: set [update_bound] in aggregator.toml")
    lines.append(
        f"Check set: {pinned['digest'][:12]}, {pinned['texts']:,} texts" if pinned else "Check set: none"
    )
    if poll := report["verdicts"]:
        lines.append(f"Last poll: {summary(poll)}")
        names = {row["key"]: row["name"] for row in report["types"]}
        rows = [
            (
                names.get(name, name),
                f"{s['support']:,}",
                *(f"{s[key]:.1f}" for key in ("recall", "precision", "f1")),
            )
            for name, s in poll["types"].items()
        ]
        heads = [("type", "mentions", "recall", "prec.", "F1")] if rows else []
        lines += [f"  {line}" for line in table([*heads, *rows], "<>>>>")]
    if report["refusals"]:
        lines.append(f"Refusals, {report['refusals_in_a_row']} since sites last accepted a new model:")
        lines += [f"  {summary(poll)}" for poll in report["refusals"]]
    return lines


def _hold_ups(round: Round, last_seen: dict[str, float | None]) -> list[str]:
    if not (round.waiting_for and round.step_deadline):
        return []
    left = _span(round.step_deadline - time.time())
    lines = [f"  The step began {_ago(round.step_started_at)}, and goes on without them in {left}."]
    for site in round.waiting_for:
        if site in round.working:
            why = f"took the instruction, and {_WORK.get(round.step or '', 'is working on it')} or has died"
        else:
            why = "has not asked for the instruction: it is down, cut off or busy"
        lines.append(f"  {site} {why}. Last call: {_ago(last_seen.get(site))}.")
    return lines


def _ago(moment: float | None) -> str:
    return f"{_span(time.time() - moment)} ago" if moment else "never"


def _span(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
