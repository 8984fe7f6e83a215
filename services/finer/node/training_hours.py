"""Hours of the week, such as "Mon-Fri 19:00-07:00"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = 24 * 60
_NAME, _TIME = f"({'|'.join(_DAYS)})", r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_WINDOW = re.compile(rf"(?:{_NAME}(?: ?[-–] ?{_NAME})? ?)?(?:{_TIME} ?[-–] ?{_TIME})?", re.ASCII)


@dataclass(frozen=True)
class TimeWindow:
    """A weekly window that opens on each of `days`, where 0 is Monday.

    It may run on past midnight. Times are minutes on the wall clock.
    """

    days: tuple[int, ...]
    opens: int
    length: int


def parse_window(text: str) -> TimeWindow:
    """Parse days, times or both, such as "Mon-Fri 19:00-07:00". Raises ValueError otherwise."""
    match = _WINDOW.fullmatch(" ".join(text.lower().split()))
    if not (match and match[0]):
        raise ValueError('write each like "Mon-Fri 19:00-07:00", "Sat-Sun" or "22:00-06:00"')
    first, last, *clock = match.groups()
    start, end = (_DAYS.index(first), _DAYS.index(last or first)) if first else (0, 6)
    days = tuple((start + n) % 7 for n in range((end - start) % 7 + 1))
    if clock[0] is None:
        return TimeWindow(days, 0, _DAY)
    opens, closes = (60 * int(hour) + int(minute) for hour, minute in (clock[:2], clock[2:]))
    return TimeWindow(days, opens, (closes - opens) % _DAY or _DAY)


def within(hours: Sequence[str], moment: datetime, *, timezone: str) -> bool:
    """Return whether `moment` falls in one of the windows. With none named, every moment does."""
    local = moment.astimezone(ZoneInfo(timezone))
    minute = _DAY * local.weekday() + 60 * local.hour + local.minute
    return not hours or any(
        (minute - _DAY * day - window.opens) % (7 * _DAY) < window.length
        for window in map(parse_window, hours)
        for day in window.days
    )
