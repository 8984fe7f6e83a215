"""What a check found."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from finer.runtime.failures import describe
from finer_core.records import Record

Status = Literal["ok", "warn", "fail"]

_NOTICE = timedelta(days=30)


class Finding(Record):
    """The result of one check, with the remedy if anything is wrong.

    `fail` means that something will not work, and `warn` that it works now but needs attention.
    """

    check: str
    status: Status
    found: str
    remedy: str = ""


def ok(check: str, found: str) -> Finding:
    """Return a finding that needs no remedy."""
    return Finding(check=check, status="ok", found=found)


def warn(check: str, found: str, remedy: str) -> Finding:
    """Return a finding of something that works now but needs attention."""
    return Finding(check=check, status="warn", found=found, remedy=remedy)


def fail(check: str, found: str, remedy: str) -> Finding:
    """Return a finding of something that will not work."""
    return Finding(check=check, status="fail", found=found, remedy=remedy)


def from_error(check: str, error: Exception) -> Finding:
    """Turn an exception into a failure. A FinerError gives its cause in one sentence, then its remedy."""
    found, _, remedy = describe(error).partition(". ")
    usual = "Check that it is there, and run this as the user that runs FINER."
    return fail(check, found.removesuffix("."), remedy or usual)


def attempt(check: str, run: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """Yield a check's findings, and any exception as a failure, so that it never hides the later checks."""
    try:
        yield from run()
    except Exception as error:
        yield from_error(check, error)


def expiring(check: str, what: str, when: datetime, remedy: str) -> Finding:
    """Judge an expiry date: a failure once it has passed, and a warning in the 30 days before."""
    left = when - datetime.now(UTC)
    if left <= timedelta(0):
        return fail(check, f"{what} expired on {when:%Y-%m-%d}", remedy)
    if left < _NOTICE:
        return warn(check, f"{what} expires on {when:%Y-%m-%d}", remedy)
    return ok(check, f"{what} is valid until {when:%Y-%m-%d}")
