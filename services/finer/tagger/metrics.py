"""The tagger's Prometheus metrics. No label takes its value from a request."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

_PREFIX = "finer_tagger_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)

REQUESTS = Counter(f"{_PREFIX}requests_total", "Requests that ended, by gRPC status.", ["method", "code"])
REQUEST_SECONDS = Histogram(
    f"{_PREFIX}request_duration_seconds", "Time to answer a request with OK.", ["priority"], buckets=_SECONDS
)
STAGE_SECONDS = Histogram(
    f"{_PREFIX}stage_duration_seconds",
    "A request's time in each stage. The model's includes its waits.",
    ["stage"],
    buckets=(0.001, *_SECONDS),
)
QUEUE_SECONDS = Histogram(
    f"{_PREFIX}queue_wait_seconds", "A request's wait for its first batch.", buckets=(0.001, *_SECONDS)
)
DOCUMENTS = Counter(f"{_PREFIX}documents_total", "Notes answered, by outcome.", ["outcome"])
ENTITIES = Counter(f"{_PREFIX}entities_total", "Entities found, before a request's filters.", ["type"])
QUEUE_REQUESTS = Gauge(f"{_PREFIX}queue_requests", "Requests admitted and not yet answered.")
QUEUE_CHARACTERS = Gauge(f"{_PREFIX}queue_characters", "Characters in hand, with 16 unsent bytes as one.")
UNSENT_BYTES = Gauge(f"{_PREFIX}unsent_bytes", "Bytes of answers that their callers have not yet taken.")
RECEIVING_BYTES = Gauge(f"{_PREFIX}receiving_bytes", "Bytes of requests that have arrived only in part.")
QUEUE_LIMIT_REQUESTS = Gauge(f"{_PREFIX}queue_limit_requests", "The most requests admitted at once.")
QUEUE_LIMIT_CHARACTERS = Gauge(f"{_PREFIX}queue_limit_characters", "The most characters admitted at once.")
STREAMS = Gauge(f"{_PREFIX}open_streams", "Open TagStream calls.")
BATCH_TOKENS = Histogram(
    f"{_PREFIX}batch_tokens", "Tokens in one run of the model.", buckets=[2**n for n in range(4, 15)]
)
BATCH_SECONDS = Histogram(
    f"{_PREFIX}batch_duration_seconds", "Time of one run of the model.", buckets=_SECONDS
)
DROPPED_WINDOWS = Counter(f"{_PREFIX}dropped_windows_total", "Windows not run because their caller had left.")
TEXT_WORKERS = Gauge(f"{_PREFIX}text_workers", "Worker processes that are ready to split and decode notes.")
TEXT_WORKERS_LOST = Counter(f"{_PREFIX}text_workers_lost_total", "Worker processes that died or were stuck.")
MODEL = Gauge(f"{_PREFIX}model_info", "1 for the model being served.", ["version", "device", "precision"])
MODEL_CREATED = Gauge(
    f"{_PREFIX}model_created_timestamp_seconds", "When the release being served was exported; 0 with none."
)
LOADS = Counter(f"{_PREFIX}model_loads_total", "Attempts to load a release, by outcome.", ["outcome"])
BEHIND = Gauge(f"{_PREFIX}model_behind", "1 while the promoted release cannot be found or loaded.")
RULES = Gauge(f"{_PREFIX}rules_info", "1 for the rules in force, if the site has a file.", ["hash"])
RULES_BEHIND = Gauge(f"{_PREFIX}rules_behind", "1 while the rules file cannot be loaded.")
CERTIFICATE_EXPIRY = Gauge(
    f"{_PREFIX}certificate_expiry_timestamp_seconds", "When the server's certificate expires; 0 without TLS."
)

# Looking up a series by its labels takes longer than updating it.
requests, documents, entities = cache(REQUESTS.labels), cache(DOCUMENTS.labels), cache(ENTITIES.labels)
request_seconds, stage_seconds = cache(REQUEST_SECONDS.labels), cache(STAGE_SECONDS.labels)

# A counter that starts at 0 lets increase() see the first failure.
for _outcome in ("loaded", "failed"):
    LOADS.labels(_outcome)
for _outcome in ("tagged", "too_long", "model_failed"):
    DOCUMENTS.labels(_outcome)
for _code in ("OK", "RESOURCE_EXHAUSTED", "INTERNAL"):
    REQUESTS.labels("Tag", _code)
    REQUESTS.labels("TagStream", _code)
REQUESTS.labels("OpenStream", "RESOURCE_EXHAUSTED")
