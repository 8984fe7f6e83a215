"""The aggregator's Prometheus metrics. Site and type labels are bounded by the charter."""

from prometheus_client import Counter, Gauge, Histogram

from finer_core.federation.poll import Tally
from finer_core.federation.published import ModelCard

_PREFIX = "finer_aggregator_"

ROUNDS = Counter(f"{_PREFIX}rounds_total", "Rounds that ended, by outcome.", ["outcome"])
STEP_SECONDS = Histogram(
    f"{_PREFIX}step_duration_seconds",
    "Time from asking the sites to the last answer or the deadline.",
    ["step"],
    buckets=(0.1, 1, 10, 60, 300, 1800, 7200, 28_800),
)
DROP_OUTS = Counter(f"{_PREFIX}drop_outs_total", "Sites that missed or declined a step.", ["step"])
WAITING = Gauge(f"{_PREFIX}waiting_sites", "Sites whose answer the current step still needs.")
UPLOADED = Counter(f"{_PREFIX}received_bytes_total", "Masked vectors received, in bytes.")
LAST_SEEN = Gauge(f"{_PREFIX}site_last_seen_timestamp_seconds", "When a site last called.", ["site"])
NEXT_ROUND = Gauge(f"{_PREFIX}next_round_timestamp_seconds", "The next scheduled round, or 0 for none.")
CHARTER_EXPIRY = Gauge(f"{_PREFIX}charter_expiry_timestamp_seconds", "When the charter expires.")

_MODEL = Gauge(f"{_PREFIX}model_version", "The newest published model.")
_PUBLISHED = Gauge(f"{_PREFIX}model_published_timestamp_seconds", "When the newest model was published.")
_TASK = Gauge(f"{_PREFIX}task", "The number of the current task.")
_POLLED = Gauge(f"{_PREFIX}polled_sites", "Sites counted in the last poll.")
_TYPE_VOTES = Gauge(f"{_PREFIX}type_votes", "Sites that annotate a type, by the last poll.", ["type"])
_ENTROPY_VOTES = Gauge(f"{_PREFIX}entropy_votes", "Sites that reported a change of text in the last poll.")
_VERDICTS = Gauge(f"{_PREFIX}gate_verdicts", "Sites' verdicts on the last polled model.", ["verdict"])
_F1 = Gauge(f"{_PREFIX}holdout_f1_ratio", "F1 of the last polled model on all sites' hold-outs.", ["type"])

for _outcome in ("published", "idle", "failed"):
    ROUNDS.labels(_outcome)  # a counter that starts at 0 lets increase() see the first failure


def show_model(card: ModelCard, *, published_at: float) -> None:
    _MODEL.set(card.ref.version)
    _PUBLISHED.set(published_at)
    _TASK.set(card.task.number)


def show_tally(tally: Tally) -> None:
    _POLLED.set(tally.sites)
    _ENTROPY_VOTES.set(tally.entropy_votes)
    _VERDICTS.labels("accepted").set(tally.accepted)
    _VERDICTS.labels("rejected").set(tally.rejected)
    _TYPE_VOTES.clear()
    for name, votes in tally.type_votes.items():
        _TYPE_VOTES.labels(name).set(votes)
    _F1.clear()
    for name, counts in tally.holdout.items():
        _F1.labels(name).set(counts.f1 / 100)
