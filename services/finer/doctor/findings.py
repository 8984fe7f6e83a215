"""What a check found."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from finer.runtime.failures import describe
from finer_core.records import Record

Status = Literal["ok", "warn", "fail"]

_NOTICE = timedelta(days=30)


class Finding(Record):
    """`fail` means that something will not work, and `warn` that it works now but needs attention."""

    check: str
    status: Status
    found: str
    remedy: str = ""


Check = Callable[[], Iterable[Finding]]


def ok(check: str, found: str) -> Finding:
    return Finding(check=check, status="ok", found=found)


def warn(check: str, found: str, remedy: str) -> Finding:
    return Finding(check=check, status="warn", found=found, remedy=remedy)


def fail(check: str, found: str, remedy: str) -> Finding:
    return Finding(check=check, status="fail", found=found, remedy=remedy)


def from_error(check: str, error: Exception) -> Finding:
    """A FinerError gives its cause in one sentence, and then its remedy."""
    found, _, remedy = describe(error).partition(". ")
    usual = "Check that it is there, and run this as the user that runs FINER."
    return fail(check, found.removesuffix("."), remedy or usual)


def attempt(check: str, run: Check) -> Iterator[Finding]:
    """One check's failure never hides the later checks."""
    try:
        yield from run()
    except Exception as error:
        yield from_error(check, error)


def expiring(check: str, what: str, when: datetime, remedy: str) -> Finding:
    left = when - datetime.now(UTC)
    if left <= timedelta(0):
        return fail(check, f"{what} expired on {when:%Y-%m-%d}", remedy)
    if left < _NOTICE:
        return warn(check, f"{what} expires on {when:%Y-%m-%d}", remedy)
    return ok(check, f"{what} is valid until {when:%Y-%m-%d}")
