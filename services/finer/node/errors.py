"""The error with which a site declines a step of a round, and its codes."""

from typing import Literal, get_args

from finer_core.errors import FinerError
from finer_core.secagg.errors import Reason
from finer_core.trust.charter import Refused

DeclineCode = Literal[
    "already_sent",
    "bad_model",
    "bad_plan",
    "behind_checkpoint",
    "cohort_too_small",
    "daily_limit",
    "dp_lapsed",
    "empty_update",
    "examples_changed",
    "memory_cap",
    "no_budget",
    "no_examples",
    "not_prepared",
    "older_charter",
    "outside_hours",
    "paused",
    "protocol",
    "replayed_attempt",
    "replayed_round",
    "site_error",
    "terms_changed",
    "too_many_updates",
    "unknown_attempt",
    "unlisted_site",
]

PRIVATE_DECLINES = frozenset(
    {
        # From the aggregator's own messages, and the site's settings, clock and record of rounds.
        *Reason,
        *get_args(Refused),
        *("already_sent", "bad_model", "bad_plan", "behind_checkpoint", "daily_limit", "dp_lapsed"),
        *("not_held", "not_prepared", "older_charter", "outside_hours", "paused", "protocol"),
        *("replayed_attempt", "replayed_round", "site_error", "terms_changed", "too_many_updates"),
        "unknown_attempt",
        # From the notes, as docs/privacy.md lists under "What epsilon does not cover".
        *("examples_changed", "memory_cap", "no_budget", "no_examples"),
    }
)
"""The codes that may leave a site with a privacy budget. A new code stays in until it is added here."""


class Declined(FinerError):
    """A site's refusal of a step.

    Only `reason`, a fixed code, goes to the aggregator; the message stays in the site's log.
    """

    def __init__(self, reason: DeclineCode, message: str) -> None:
        super().__init__(message)
        self.reason = reason
