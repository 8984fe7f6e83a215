"""Why the tagging service turns a request away. Each transport maps the kind to a status of its own."""

from typing import Literal

from finer_core.errors import FinerError

# These are also the `code` of the access log and of finer_tagger_requests_total.
Kind = Literal[
    "INVALID_ARGUMENT", "PERMISSION_DENIED", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED", "UNAVAILABLE"
]


class RequestError(FinerError):
    """A refused request. The message repeats nothing from it, since any field may hold a note."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def overloaded(cause: str) -> RequestError:
    """Make the error for a request that may find room later."""
    return RequestError("RESOURCE_EXHAUSTED", f"{cause}. Try again shortly.")
