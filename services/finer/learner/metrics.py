"""The learner's Prometheus metrics. Type labels are bounded by the charter."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from finer.learner.availability import in_hours
from finer.learner.checkpoints import held_back
from finer.learner.declined import Code
from finer.learner.home import NodeHome
from finer.learner.journal import GateReport
from finer.learner.privacy import Standing
from finer.learner.serving import Serving
from finer.runtime.archive import last_backup
from finer_core.privacy.terms import Budget
from finer_core.secagg.refusal import Reason
from finer_core.trust import certificates
from finer_core.trust.charter import Refused

_PREFIX = "finer_learner_"

CONNECTED = Gauge(f"{_PREFIX}connected", "1 if the last call to the aggregator succeeded.")
STEP_SECONDS = Histogram(
    f"{_PREFIX}step_duration_seconds",
    "Time spent on a step of a round, or on the gate.",
    ["step"],
    buckets=(0.1, 1, 10, 60, 300, 1800, 7200, 28_800),
)
DECLINED = Counter(f"{_PREFIX}declined_total", "Steps that this site declined, by reason.", ["reason"])
FAILURES = Counter(f"{_PREFIX}failures_total", "Errors outside a round's steps, by place.", ["place"])
EXAMPLES = Gauge(f"{_PREFIX}examples", "Stored documents, by side.", ["side"])
ENTROPY_RISE = Gauge(f"{_PREFIX}entropy_rise", "Nats a sentence by which new text exceeded earlier text.")
ENTROPY_VOTE = Gauge(f"{_PREFIX}entropy_vote", "1 if the last reading showed a change of text.")
DEVICE = Gauge(f"{_PREFIX}device_info", "1 for the device that trains.", ["device"])
REBUILT = Counter(f"{_PREFIX}releases_rebuilt_total", "Damaged releases that were built again.")
VERDICTS = Counter(f"{_PREFIX}gate_verdicts_total", "Models that the gate judged.", ["verdict"])

_CHARTER_VERSION = Gauge(f"{_PREFIX}charter_version", "The charter that this site holds.")
_CHARTER_EXPIRY = Gauge(f"{_PREFIX}charter_expiry_timestamp_seconds", "When the charter expires.")
_CERTIFICATE_EXPIRY = Gauge(
    f"{_PREFIX}certificate_expiry_timestamp_seconds", "When this site's certificate expires."
)
_DISK_FREE = Gauge(f"{_PREFIX}disk_free_bytes", "Free space for the node's folder or its releases, if less.")
_BACKUP = Gauge(f"{_PREFIX}last_backup_timestamp_seconds", "When the newest backup was made; 0 for never.")
_PAUSED = Gauge(f"{_PREFIX}paused", "1 while the operator has paused this site.")
_PINNED = Gauge(f"{_PREFIX}pinned", "1 while the operator has pinned a release.")
_AWAITING = Gauge(f"{_PREFIX}awaiting_promotion", "1 while a release waits for `finer node promote`.")
_INCUMBENT = Gauge(f"{_PREFIX}serving_incumbent", "1 while the site's own model is served.")
_IN_HOURS = Gauge(f"{_PREFIX}in_training_window", "1 within the site's training hours.")
_HELD_BACK = Gauge(f"{_PREFIX}held_back", "1 while privacy keeps the site out until its operator acts.")
_REFUSING = Gauge(f"{_PREFIX}gate_refusing", "1 if the gate refused the newest model.")
_MODEL = Gauge(f"{_PREFIX}model_version", "The newest model that the gate judged.")
_TASK = Gauge(f"{_PREFIX}task", "The task of that model.")
_F1 = Gauge(f"{_PREFIX}holdout_f1_ratio", "That model's F1 on this site's hold-out.", ["type"])
_SPENT = Gauge(f"{_PREFIX}dp_epsilon_spent", "The most that any one unit has spent.", ["unit"])
_BUDGET = Gauge(f"{_PREFIX}dp_epsilon_budget", "What a unit may spend over all rounds.", ["unit"])
_ROUNDS_LEFT = Gauge(f"{_PREFIX}dp_rounds_left", "Rounds until no stored unit has any budget.", ["unit"])

for _verdict in ("accepted", "rejected"):
    VERDICTS.labels(_verdict)
for _reason in (*get_args(Code), *get_args(Refused), *Reason):
    DECLINED.labels(str(_reason))
for _place in ("learner", "gate", "charter", "privacy", "releases", "keepsakes"):
    FAILURES.labels(_place)


def watch(home: NodeHome) -> None:
    """These are read at each scrape, so they follow commands even while the learner trains."""
    journal, serving, identity = home.journal(), Serving(home), home.identity
    disks = (home.folder, home.releases().folder)
    readings: dict[Gauge, Callable[[], float]] = {
        _CHARTER_VERSION: lambda: identity.held_charter().charter.version,
        _CHARTER_EXPIRY: lambda: identity.held_charter().charter.expires.timestamp(),
        _CERTIFICATE_EXPIRY: lambda: certificates.expiry(identity.tls().certificate.decode()).timestamp(),
        _DISK_FREE: lambda: min(shutil.disk_usage(folder).free for folder in disks if folder.exists()),
        _BACKUP: lambda: last_backup(home.folder),
        _PAUSED: lambda: journal.controls().paused,
        _PINNED: lambda: journal.controls().pinned,
        _AWAITING: lambda: bool((now := journal.controls()).waiting) and serving.hold(now) == "manual",
        _INCUMBENT: lambda: journal.controls().defended,
        _IN_HOURS: lambda: in_hours(home),
        _HELD_BACK: lambda: held_back(home) is not None,
    }
    for gauge, read in readings.items():
        gauge.set_function(partial(_or_unknown, read))


def _or_unknown(read: Callable[[], float]) -> float:
    """A damaged file must not fail the whole scrape, just when it is needed."""
    try:
        return read()
    except Exception:
        return math.nan


def show_report(report: GateReport) -> None:
    _REFUSING.set(not report.accepted)
    _MODEL.set(report.model.version)
    _TASK.set(report.task)
    _F1.clear()
    for check in report.checks:
        if check.counts.support:
            _F1.labels(check.type).set(check.counts.f1 / 100)


def show_privacy(private: tuple[Budget, Standing] | None) -> None:
    """Without differential privacy these gauges have no samples."""
    for gauge in (_SPENT, _BUDGET, _ROUNDS_LEFT):
        gauge.clear()
    if private:
        budget, standing = private
        _SPENT.labels(budget.unit).set(standing.epsilon)
        _BUDGET.labels(budget.unit).set(budget.epsilon)
        _ROUNDS_LEFT.labels(budget.unit).set(max(standing.rounds_left, default=0))
