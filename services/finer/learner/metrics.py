"""The learner's Prometheus metrics. Type labels are bounded by the charter."""

from prometheus_client import Counter, Gauge, Histogram

from finer.learner.journal import GateReport
from finer.learner.privacy import Standing
from finer_core.privacy.terms import Budget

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
CHARTER_VERSION = Gauge(f"{_PREFIX}charter_version", "The charter that this site holds.")
CHARTER_EXPIRY = Gauge(f"{_PREFIX}charter_expiry_timestamp_seconds", "When the charter expires.")
VERDICTS = Counter(f"{_PREFIX}gate_verdicts_total", "Models that the gate judged.", ["verdict"])

_REFUSING = Gauge(f"{_PREFIX}gate_refusing", "1 if the gate refused the newest model.")
_MODEL = Gauge(f"{_PREFIX}model_version", "The newest model that the gate judged.")
_TASK = Gauge(f"{_PREFIX}task", "The task of that model.")
_F1 = Gauge(f"{_PREFIX}holdout_f1_ratio", "That model's F1 on this site's hold-out.", ["type"])
_SPENT = Gauge(f"{_PREFIX}dp_epsilon_spent", "The most that any one unit has spent.", ["unit"])
_BUDGET = Gauge(f"{_PREFIX}dp_epsilon_budget", "What a unit may spend over all rounds.", ["unit"])
_ROUNDS_LEFT = Gauge(f"{_PREFIX}dp_rounds_left", "Rounds until no stored unit has any budget.", ["unit"])

for _verdict in ("accepted", "rejected"):
    VERDICTS.labels(_verdict)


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
