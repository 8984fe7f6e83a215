"""The errors of a secure sum, and their reason codes."""

from enum import StrEnum

from finer_core.errors import FinerError


class Reason(StrEnum):
    """Stable codes for audit entries and metric labels."""

    BAD_TERMS = "bad_terms"
    COHORT_TOO_SMALL = "cohort_too_small"
    UNLISTED_SITE = "unlisted_site"
    MALFORMED = "malformed"
    TOO_FEW_SITES = "too_few_sites"
    TOO_FEW_ANNOTATORS = "too_few_annotators"
    LEFT_OUT = "left_out"
    BAD_SIGNATURE = "bad_signature"
    BAD_KEY = "bad_key"
    BAD_SHARE = "bad_share"
    BAD_INPUT = "bad_input"
    BAD_SECRET = "bad_secret"
    OUT_OF_ORDER = "out_of_order"
    CHANGED_MESSAGE = "changed_message"
    ABSENT = "absent"
    ABORTED = "aborted"


class ProtocolViolation(FinerError):
    """A rule of the secure sum was broken. `site` is the cohort member whose message broke it, if known."""

    def __init__(self, reason: Reason, detail: str, site: str | None = None) -> None:
        super().__init__(reason, detail, site)
        self.reason = reason
        self.detail = detail
        self.site = site

    def __str__(self) -> str:
        return f"secure sum refused ({self.reason}): {self.detail}."


class SumFailed(ProtocolViolation):
    """The aggregator cannot finish this attempt, whatever else arrives."""
