"""The learner's Prometheus metrics. Type labels are bounded by the charter."""

from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from finer.node.errors import DeclineCode
from finer.node.storage.gate_history import GateReport
from finer_core.secagg.errors import Reason
from finer_core.trust.charter import Refused

PREFIX = "finer_learner_"

CONNECTED = Gauge(f"{PREFIX}connected", "1 if the last call to the aggregator succeeded.")
STEP_SECONDS = Histogram(
    f"{PREFIX}step_duration_seconds",
    "Time spent on a step of a round, or on the gate.",
    ["step"],
    buckets=(0.1, 1, 10, 60, 300, 1800, 7200, 28_800),
)
DECLINED = Counter(f"{PREFIX}declined_total", "Steps that this site declined, by reason.", ["reason"])
FAILURES = Counter(f"{PREFIX}failures_total", "Errors outside a round's steps, by place.", ["place"])
EXAMPLES = Gauge(f"{PREFIX}examples", "Stored documents, by side.", ["side"])
ENTROPY_RISE = Gauge(f"{PREFIX}entropy_rise", "Nats a sentence by which new text exceeded earlier text.")
ENTROPY_VOTE = Gauge(f"{PREFIX}entropy_vote", "1 if the last reading showed a change of text.")
DEVICE = Gauge(f"{PREFIX}device_info", "1 for the device that trains.", ["device"])
REBUILT = Counter(f"{PREFIX}releases_rebuilt_total", "Damaged releases that were built again.")
VERDICTS = Counter(f"{PREFIX}gate_verdicts_total", "Models that the gate judged.", ["verdict"])

_REFUSING = Gauge(f"{PREFIX}gate_refusing", "1 if the gate refused the newest model.")
_ABSTAINING = Gauge(f"{PREFIX}gate_unverified", "1 if the newest model passed because the gate cannot tell.")
_MODEL = Gauge(f"{PREFIX}model_version", "The newest model that the gate judged.")
_TASK = Gauge(f"{PREFIX}task", "The task of that model.")
_F1 = Gauge(f"{PREFIX}holdout_f1_ratio", "That model's F1 on this site's hold-out.", ["type"])

for _verdict in ("accepted", "rejected"):
    VERDICTS.labels(_verdict)
for _reason in (*get_args(DeclineCode), *get_args(Refused), *Reason):
    DECLINED.labels(str(_reason))
for _place in ("learner", "gate", "charter", "privacy", "releases", "keepsakes"):
    FAILURES.labels(_place)


def show_report(report: GateReport) -> None:
    """Set the gate's gauges from its report on the newest model."""
    _REFUSING.set(not report.accepted)
    _ABSTAINING.set(report.status == "unverified")
    _MODEL.set(report.model.version)
    _TASK.set(report.task)
    _F1.clear()
    for check in report.checks:
        if check.counts.support:
            _F1.labels(check.type).set(check.counts.f1 / 100)
