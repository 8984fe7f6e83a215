"""What `finer node status` reports. It reads the folder and asks the tagger, so the node may be down."""

import math
from dataclasses import asdict
from typing import Any

from finer.node.admin.gate_status import gate_lines, gate_status
from finer.node.admin.release_status import serving_lines, serving_status
from finer.node.admin.tagger_probe import tagger_line, tagger_status
from finer.node.privacy.attestation import held_back
from finer.node.privacy.budget import BudgetTracker, dp_config
from finer.node.rounds.availability import in_hours
from finer.node.storage.directory import NodeDirectory
from finer.runtime.terminal import type_label
from finer_core.files import is_locked


def status(home: NodeDirectory) -> dict[str, Any]:
    """Return the node's state as `finer node status --json` prints it."""
    charter = home.charter
    counts, learner, pointer = home.examples.counts(), home.settings.learner, home.releases.whole_pointer()
    return {
        "site": home.identity.name,
        "federation": charter.name,
        "learner_running": is_locked(home.lock),
        "charter_version": charter.version,
        "charter_expires": charter.expires.isoformat(),
        "types": home.type_names.described(),
        "examples": {
            "training": counts.training,
            "holdout": counts.holdout,
            "gold": counts.gold,
            "unannotated": counts.unannotated,
            "covering": counts.by_type,
        },
        "promoted": pointer.version if pointer else None,
        "serving": serving_status(home),
        "tagger": tagger_status(home),
        "paused": home.journal.serving.state().paused,
        "hours": {"windows": learner.hours, "timezone": learner.timezone, "open": in_hours(home)},
        "last_backup": home.last_backup(),
        "gate": gate_status(home),
        "privacy": privacy_status(home),
    }


def privacy_status(home: NodeDirectory) -> dict[str, Any]:
    """Return the budget, its spending and any hold on the site. `dp` is None without a budget."""
    why, rounds = held_back(home), len(home.ledger.charges())
    report: dict[str, Any] = {"held_back": why and why[1], "private_rounds": rounds, "dp": None}
    if dp := dp_config(home):
        figures = asdict(BudgetTracker(home, dp).status())
        # A bound for each patient holds for none of the updates that had only one for each document.
        covering = ("patient", dp.budget.unit)
        report["dp"] = dp.budget.model_dump() | {
            "epsilon_spent": figures.pop("epsilon"),
            "units_by_rounds_left": figures["rounds_left"],
            **figures,
            "rounds_left": max(figures["rounds_left"], default=0),
            "uncovered_updates": sum(
                n for u, n in home.journal.updates.count_by_unit().items() if u not in covering
            ),
        }
    return report


def privacy_lines(report: dict[str, Any]) -> list[str]:
    """Lay out the result of `privacy_status` for the terminal, with epsilon spent rounded up."""
    lines = [f"HELD BACK: {report['held_back']}"] if report["held_back"] else []
    if not (dp := report["dp"]):
        earlier = f", after {report['private_rounds']} private rounds" if report["private_rounds"] else ""
        return [*lines, f"Differential privacy: off{earlier}"]
    unit, spent = dp["unit"], math.ceil(100 * dp["epsilon_spent"]) / 100
    groups = [f"{count:,} with {left}" for left, count in dp["units_by_rounds_left"].items()]
    groups.append(f"{dp['spent_units']:,} with none")
    lines += [
        f"Differential privacy per {unit}: epsilon {spent:g} of {dp['epsilon']:g} spent, "
        f"at delta {dp['delta']:g}",
        f"  Rounds left: {dp['rounds_left']}. Rounds so far: {dp['rounds']}. Noise: {dp['noise']:.2f}",
        f"  {unit.capitalize()}s by rounds left: {', '.join(groups)}",
    ]
    if 0 < (live := sum(dp["units_by_rounds_left"].values())) < dp["units_needed"]:
        lines.append(
            f"  TOO FEW: this budget takes about {dp['units_needed']:,} {unit}s to teach anything, and "
            f"{live:,} can train. Add more before they spend it; `finer node pause` waits meanwhile."
        )
    for key, text in (
        ("without_patient", "notes are left out: they name no patient. Add them again with --patients."),
        ("without_covers", "notes are left out. Add them again with --covers, naming all of their types."),
        ("uncovered_updates", f"updates left WITHOUT a bound per {unit}. Epsilon does not cover them."),
    ):
        if dp[key]:
            lines.append(f"  {dp[key]:,} {text}")
    return lines


def status_lines(report: dict[str, Any]) -> list[str]:
    """Lay out the result of `status` for the terminal."""
    examples, hours = report["examples"], report["hours"]
    running = "running" if report["learner_running"] else "NOT running"
    labels = {row["key"]: type_label(row) for row in report["types"]}
    annotated = ", ".join(labels.get(key, key) for key in examples["covering"])
    lines = [
        f"{report['site']} in {report['federation']}: the learner is {running}",
        f"Charter: version {report['charter_version']}, expires {report['charter_expires'][:10]}",
        f"Examples: {examples['training']:,} for training, {examples['holdout']:,} held out"
        + (f" ({examples['gold']:,} of them gold)" if examples["gold"] else "")
        + (f", {examples['unannotated']:,} unannotated" if examples["unannotated"] else ""),
        f"Annotates: {annotated or 'nothing yet; use `finer node add`'}",
        f"Last backup: {report['last_backup'] or 'never'}",
        *privacy_lines(report["privacy"]),
    ]
    if any(row["earlier_names"] or row["retired"] or row["definition"] for row in report["types"]):
        lines.insert(2, "Types: the steward has defined, renamed or retired some; see `finer node types`")
    if report["paused"]:
        lines.insert(1, "PAUSED: it sits rounds out until `finer node pause --off`")
    if hours["windows"]:
        now = "open" if hours["open"] else "closed"
        lines.append(f"Training hours: {', '.join(hours['windows'])} ({hours['timezone']}); {now} now")
    lines += serving_lines(report["serving"], answered_with=report["tagger"]["release"])
    if report["promoted"] != report["serving"]["release"]:
        lines.append("  The release store does not say so. The learner mends that when it runs.")
    lines.append(tagger_line(report["tagger"], promoted=report["serving"]["release"]))
    names = {row["key"]: row["name"] for row in report["types"]}
    return lines + (gate_lines(report["gate"], names) if report["gate"] else [])
