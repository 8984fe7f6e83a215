"""The aggregator's Prometheus metrics. Site and type labels are bounded by the charter."""

from prometheus_client import Counter, Gauge, Histogram

from finer_core.federation.poll import Tally
from finer_core.federation.published import ModelCard

PREFIX = "finer_aggregator_"
_SUM = ("prepare", "advertise", "deal", "mask", "confirm", "unmask")
STEPS = ("check_in", "hand_back", *(f"{purpose}.{step}" for purpose in ("poll", "update") for step in _SUM))

ROUNDS = Counter(f"{PREFIX}rounds_total", "Rounds that ended, by outcome.", ["outcome"])
STEP_SECONDS = Histogram(
    f"{PREFIX}step_duration_seconds",
    "Time from asking the sites to the last answer or the deadline.",
    ["step"],
    buckets=(0.1, 1, 10, 60, 300, 1800, 7200, 28_800),
)
DROP_OUTS = Counter(f"{PREFIX}drop_outs_total", "Sites that missed or declined a step.", ["step"])
ROUND_FAILURES = Counter(f"{PREFIX}round_failures_total", "Failed rounds, by their last step.", ["step"])
FAILURES = Counter(
    f"{PREFIX}failures_total", "Errors outside a round's outcome, as on a full disk.", ["place"]
)
RECOVERIES = Counter(f"{PREFIX}recoveries_total", "What was taken back from the sites.", ["kind"])
REFUSALS = Counter(
    f"{PREFIX}refused_models_total", "Models withdrawn or never published, by what refused them.", ["by"]
)
LOST_MODELS = Counter(f"{PREFIX}lost_models_total", "Published models that no site could hand back.")
UPLOADED = Counter(f"{PREFIX}received_bytes_total", "Masked vectors received, in bytes.")
NEXT_ROUND = Gauge(f"{PREFIX}next_round_timestamp_seconds", "The next scheduled round, or 0 for none.")
SCHEDULE_WAIT = Gauge(f"{PREFIX}schedule_wait_seconds", "How far off that round was when it was set.")
CLOCK_JUMPS = Counter(f"{PREFIX}clock_jumps_total", "Jumps of the host's clock.", ["direction"])

_MODEL = Gauge(f"{PREFIX}model_version", "The newest published model.")
_PUBLISHED = Gauge(f"{PREFIX}model_published_timestamp_seconds", "When the newest model was published.")
_TASK = Gauge(f"{PREFIX}task", "The number of the current task.")
_POLLED = Gauge(f"{PREFIX}polled_sites", "Sites counted in the last poll.")
_TYPE_VOTES = Gauge(f"{PREFIX}type_votes", "Sites that annotate a type, by the last poll.", ["type"])
_ENTROPY_VOTES = Gauge(f"{PREFIX}entropy_votes", "Sites that reported a change of text in the last poll.")
_VERDICTS = Gauge(f"{PREFIX}gate_verdicts", "Sites' verdicts on the last polled model.", ["verdict"])
_F1 = Gauge(f"{PREFIX}holdout_f1_ratio", "F1 of the last polled model on all sites' hold-outs.", ["type"])

# A counter that starts at 0 lets increase() see its first event.
for _counter, _values in (
    (ROUNDS, ("published", "idle", "failed")),
    (DROP_OUTS, STEPS),
    (ROUND_FAILURES, STEPS),
    (FAILURES, ("rounds", "upload")),
    (RECOVERIES, ("charter", "round", "model")),
    (REFUSALS, ("sites", "bound", "check_set")),
    (CLOCK_JUMPS, ("ahead", "back")),
):
    for _value in _values:
        _counter.labels(_value)


def show_model(card: ModelCard, *, published_at: float) -> None:
    """Set the newest model's gauges. `published_at` is in seconds since 1970."""
    _MODEL.set(card.ref.version)
    _PUBLISHED.set(published_at)
    _TASK.set(card.task.number)


def show_tally(tally: Tally) -> None:
    """Set the last poll's gauges, and drop those of types that it does not name."""
    _POLLED.set(tally.sites)
    _ENTROPY_VOTES.set(tally.entropy_votes)
    _VERDICTS.labels("accepted").set(tally.accepted)
    _VERDICTS.labels("rejected").set(tally.rejected)
    _VERDICTS.labels("abstained").set(tally.sites - tally.accepted - tally.rejected)
    _TYPE_VOTES.clear()
    for name, votes in tally.type_votes.items():
        _TYPE_VOTES.labels(name).set(votes)
    _F1.clear()
    for name, counts in tally.holdout.items():
        _F1.labels(name).set(counts.f1 / 100)
