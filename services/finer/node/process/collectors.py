"""Metrics that are read from the node's folder, and so outlast a restart."""

import math
import shutil
from collections.abc import Callable
from functools import partial

from prometheus_client import Gauge

from finer.node.metrics import PREFIX
from finer.node.privacy.attestation import held_back
from finer.node.privacy.budget import BudgetStatus
from finer.node.releases.gate import unverified_types
from finer.node.releases.promotion import ReleaseManager
from finer.node.rounds.availability import in_hours
from finer.node.storage.directory import NodeDirectory
from finer.runtime.archive import last_backup
from finer_core.privacy.config import Budget
from finer_core.trust import certificates

_CHARTER_VERSION = Gauge(f"{PREFIX}charter_version", "The charter that this site holds.")
_CHARTER_EXPIRY = Gauge(f"{PREFIX}charter_expiry_timestamp_seconds", "When the charter expires.")
_CERTIFICATE_EXPIRY = Gauge(
    f"{PREFIX}certificate_expiry_timestamp_seconds", "When this site's certificate expires."
)
_DISK_FREE = Gauge(f"{PREFIX}disk_free_bytes", "Free space for the node's folder or its releases, if less.")
_BACKUP = Gauge(f"{PREFIX}last_backup_timestamp_seconds", "When the newest backup was made; 0 for never.")
_PAUSED = Gauge(f"{PREFIX}paused", "1 while the operator has paused this site.")
_PINNED = Gauge(f"{PREFIX}pinned", "1 while the operator has pinned a release.")
_AWAITING = Gauge(f"{PREFIX}awaiting_promotion", "1 while a release waits for `finer node promote`.")
_INCUMBENT = Gauge(f"{PREFIX}serving_incumbent", "1 while the site's own model is served.")
_UNVERIFIED = Gauge(f"{PREFIX}unverified_types", "Served types that this site's notes cannot verify.")
_IN_HOURS = Gauge(f"{PREFIX}in_training_window", "1 within the site's training hours.")
_HELD_BACK = Gauge(f"{PREFIX}held_back", "1 while privacy keeps the site out until its operator acts.")
_SPENT = Gauge(f"{PREFIX}dp_epsilon_spent", "The most that any one unit has spent.", ["unit"])
_BUDGET = Gauge(f"{PREFIX}dp_epsilon_budget", "What a unit may spend over all rounds.", ["unit"])
_ROUNDS_LEFT = Gauge(f"{PREFIX}dp_rounds_left", "Rounds until no stored unit has any budget.", ["unit"])


def watch(home: NodeDirectory) -> None:
    """Make the gauges read the node's folder at each scrape, so they follow commands during training."""
    journal, manager, identity = home.journal, ReleaseManager(home), home.identity
    disks = (home.folder, home.releases.folder)
    readings: dict[Gauge, Callable[[], float]] = {
        _CHARTER_VERSION: lambda: identity.held_charter().charter.version,
        _CHARTER_EXPIRY: lambda: identity.held_charter().charter.expires.timestamp(),
        _CERTIFICATE_EXPIRY: lambda: certificates.expiry(identity.tls().certificate.decode()).timestamp(),
        _DISK_FREE: lambda: min(shutil.disk_usage(folder).free for folder in disks if folder.exists()),
        _BACKUP: lambda: last_backup(home.folder),
        _PAUSED: lambda: journal.serving.state().paused,
        _PINNED: lambda: journal.serving.state().pinned,
        _AWAITING: lambda: bool((now := journal.serving.state()).waiting) and manager.hold(now) == "manual",
        _INCUMBENT: lambda: journal.serving.state().serves_incumbent,
        _UNVERIFIED: lambda: len(unverified_types(home)),
        _IN_HOURS: lambda: in_hours(home),
        _HELD_BACK: lambda: held_back(home) is not None,
    }
    for gauge, read in readings.items():
        gauge.set_function(partial(_or_unknown, read))


def _or_unknown(read: Callable[[], float]) -> float:
    """Return a reading, or NaN: a damaged file must not fail the whole scrape just when it is needed."""
    try:
        return read()
    except Exception:
        return math.nan


def show_privacy(private: tuple[Budget, BudgetStatus] | None) -> None:
    """Set the privacy budget's gauges. Without differential privacy they have no samples."""
    for gauge in (_SPENT, _BUDGET, _ROUNDS_LEFT):
        gauge.clear()
    if private:
        budget, status = private
        _SPENT.labels(budget.unit).set(status.epsilon)
        _BUDGET.labels(budget.unit).set(budget.epsilon)
        _ROUNDS_LEFT.labels(budget.unit).set(max(status.rounds_left, default=0))
