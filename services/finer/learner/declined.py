"""How a site says no to a step."""

from finer_core.errors import FinerError


class Declined(FinerError):
    """Only `reason`, a fixed code, goes to the aggregator; the message stays in the site's log."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
