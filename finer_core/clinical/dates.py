"""Finds dates, and moves one by some days in the form in which it was written."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from itertools import product

from finer_core.clinical.phrases import PLAIN_SIGNS, in_case_of

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {form.lower(): n for n, name in enumerate(names) for form in (name, name[:3])}


_MONTH_OF = _numbered(_MONTHS) | {"sept": 8}
_WEEKDAY_OF = _numbered(_WEEKDAYS) | {"tues": 1, "thur": 3, "thurs": 3}
_MONTH = rf"(?:{'|'.join(sorted(_MONTH_OF, key=len, reverse=True))})(?![a-z])"
_NOT_A_VERB = rf"(?!(?-i:may|march|mar|dec)(?![a-z])){_MONTH}"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?(?![\d:])"
_TO = r"(?:\ ?-\ ?|\ (?:to|and|or|&|through|thru)\ )"
# A range is one date, and masked. Were one end left as it is, the other would give the shift away.
_DAYS = rf"{_DAY}(?:{_TO}{_DAY}(?![-/]))?"
_YEAR, _NUMBER = r"(?:1[89]|2[01])\d\d(?!\d)", r"(?:3[01]|[12]\d|0?[1-9])"
_OF_YEAR = r"(?:1[0-2]|0?[1-9])"
# In capitals, the shortest units are other words: "CC:", "L knee", "Unit 4".
UNIT = (
    r"\ ?(?:%|(?:[mµunk]g|mcg|[md]l|mmhg|mmol|meq|iu|units|tabs?|cells|copies|(?-i:[glu]|cc|[cm]m|unit))"
    r"(?![a-z:]|/a\b))"
)
_WEEKDAY = rf"(?:{'|'.join(_WEEKDAY_OF)})(?![a-z])"
_THEN_WEEKDAY = rf"(?:\ ?\({_WEEKDAY}\)|,?\ (?:{'|'.join(_WEEKDAYS)})\b(?!,?\ (?:\d|{_MONTH})))?"
_NO_SCORE = r"(?<!(?:gcs|mmse|moca|score|scored)(?:\ (?:of|was|is))?:?\ )"
_NO_FRACTION = rf"(?![\d/]|{UNIT}|\ (?:to\ \d+/10|pain|strength|ns|of|(?:lymph\ )?nodes|cores)\b)"
_THEN_YEAR = rf"(?:\.?,?\s{{0,3}}(?:of\s)?(?:{_YEAR}(?!{UNIT})|'\d\d(?!\d)))"

DATE = rf"""(?ix)
    (?<![a-z]) (?: {_WEEKDAY}\.?,?\s{{1,3}} )? (?:
        {_MONTH} \.?\s{{0,3}} {_DAYS} {_THEN_YEAR}
      | {_MONTH} [-/.] {_NUMBER} [-/.] (?:{_YEAR}|\d\d(?!\d))
      | {_MONTH} (?:{_THEN_YEAR} | [-/](?:{_YEAR}|\d\d(?!\d)))
      | {_NOT_A_VERB} \.?\s{{1,3}} (?:the\s)? {_DAYS} (?!{UNIT}|[./]\d|[a-z])
      | (?:last|this|next|early|late|mid)[-\s] {_NOT_A_VERB} (?!\.?,?\s{{0,3}}\d)
    ) {_THEN_WEEKDAY}
  | (?:(?<![a-z]) {_WEEKDAY}\.?,?\s{{1,3}})? (?<!\d)(?<!\d[./]) (?:
        {_YEAR} (?P<iso>[-/.]) (?:{_OF_YEAR}|{_MONTH}) (?P=iso) {_NUMBER} (?:T\d\d:\d\d(?::\d\d)?Z?|(?!\d))
      | {_NUMBER}/{_NUMBER} {_TO} {_NUMBER}/{_NUMBER} / (?:{_YEAR}|\d\d(?!\d))
      | {_NUMBER} (?P<by>[-/.]) {_NUMBER} (?P=by) (?:{_YEAR}|\d\d(?!\d|(?P=by)\d|{UNIT}))
      | {_DAY} (?P<around>[-/.]?) {_MONTH} (?P=around) (?:{_YEAR}|\d\d(?!\d))
      | {_DAYS} \.?\s{{1,3}} (?:of\s)? (?:{_MONTH} {_THEN_YEAR} | {_NOT_A_VERB} (?!\.?\s{{1,3}}{_DAY}))
      | {_OF_YEAR} [-/] {_YEAR} (?!{UNIT}|[-/]\d)
      | (?:19|20)\d\d - (?:1[0-2]|0[1-9]) (?![-\d])
      | (?:0[1-9]/\d\d | (?:3[01]|[12]\d)/0[1-9]) (?![\d/]|{UNIT})
      | {_NO_SCORE} {_OF_YEAR}/(?:1[1-9]|2\d|3[01]) {_NO_FRACTION}
    ) {_THEN_WEEKDAY}
  | (?<![a-z]) {_WEEKDAY}\.?,?\ {_NUMBER}/{_NUMBER} {_NO_FRACTION}
  | (?<![a-z]) (?:dob|date\ of\ birth):?\ {{0,3}} (?P<entity>\d\d\ ?\d\d\ ?\d\d(?:\d\d)?) (?!\d)
  | (?<![a-z]) (?:on|since|from|until|till|dated?|dob|admitted|discharged|d/c|seen):?\ (?P<entity>
        {_NUMBER}/{_NUMBER} {_NO_FRACTION} (?:{_TO}{_NUMBER}/{_NUMBER}(?:/\d{{2,4}})?)?
      | {_NOT_A_VERB} (?!\.?,?\s{{0,3}}['\d]|[-/]|\sthe\s\d)
    )
  | (?<![a-z]) in\ (?P<entity>{_NOT_A_VERB}) (?!\.?,?\s{{0,3}}(?:of\s)?['\d]|[-/])
"""

_PART = re.compile(r"(?i)(T?\d\d?:\d\d(?::\d\d)?Z?)|([0-9]+)(st\b|nd\b|rd\b|th\b)?|[^\W\d_]+|\d")
_NUMERIC = re.compile(r"(?<![\d/.-])(\d\d?)[-/](\d\d?)[-/]\d\d")
_FILLERS = ("of", "the", "on", "at", "in")
_NO_YEAR, _LEAP_YEAR = 2002, 2000  # what a date without a year counts in


def day_comes_first(text: str, *, otherwise: bool) -> bool:
    """Return whether a note writes 3/4/2021 for 3 April, by its dates that can be read only one way."""
    orders = {
        int(a) > 12
        for a, b in _NUMERIC.findall(text)
        if min(int(a), int(b)) <= 12 < max(int(a), int(b)) <= 31
    }
    return orders.pop() if len(orders) == 1 else otherwise


def spellings(written: str) -> list[str]:
    """Return the usual ways to write an ISO 8601 date, or none if it is not one."""
    if not (iso := re.match(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)(?:$|[T ])", written)):
        return []
    year, month, day = iso.groups()
    name = _MONTHS[int(month) - 1]
    months = (month, month.lstrip("0"), name, name[:3])
    days = (day, day.lstrip("0"), day.lstrip("0") + _ordinal(int(day)))
    ways = product(months, days, (year, year[2:]))
    return [iso[0][:10], *(way for m, d, y in ways for way in (f"{m} {d} {y}", f"{d} {m} {y}"))]


def shifted(written: str, days: int, *, day_first: bool) -> str | None:
    """Return a date moved by `days`, or None unless it is one date with a month, and a day or a year.

    A month without a day moves by the nearest whole number of months, at least one.
    """
    plain = written.translate(PLAIN_SIGNS)
    if (fields := _fields(plain, day_first=day_first)) is None:
        return None
    month, day, year = fields["month"], fields.get("day"), fields.get("year")
    try:
        of_year = int(month[2]) if month[2] else _MONTH_OF[month[0].lower()] + 1
        of_month = int(day[2]) if day else 1
        number = int(year[2]) if year else _LEAP_YEAR if (of_year, of_month) == (2, 29) else _NO_YEAR
        then = date(number + (2000 if number < 100 else 0), of_year, of_month)
        if day:
            moved = then + timedelta(days)
        else:
            months = 12 * then.year + then.month - 1 + (round(days / 30.44) or (1 if days > 0 else -1))
            moved = date(months // 12, months % 12 + 1, 1)
    except (ValueError, OverflowError):
        return None
    numbers = [part[2] for part in (month, day) if part and part[2]]
    padded = any(n[0] == "0" for n in numbers) or (all(len(n) == 2 for n in numbers) and " " not in plain)
    new = {
        "year": f"{moved.year:04}"[-len(year[2]) :] if year else "",
        "month": f"{moved.month:0{1 + padded}}"
        if month[2]
        else _spelt(_MONTHS[moved.month - 1], month, plain),
        "day": f"{moved.day:0{1 + padded}}"
        + (in_case_of(_ordinal(moved.day), day[3]) if day and day[3] else ""),
    }
    if weekday := fields.get("weekday"):
        lapse = (_WEEKDAY_OF[weekday[0].lower()] + days) % 7
        new["weekday"] = _spelt(_WEEKDAYS[lapse], weekday, plain)
    for name, part in sorted(fields.items(), key=lambda field: -field[1].start()):
        written = written[: part.start()] + new[name] + written[part.end() :]
    return written


def _fields(plain: str, *, day_first: bool) -> dict[str, re.Match[str]] | None:
    """Return which part of a date is its day, month, year and weekday."""
    fields, numbers = dict[str, re.Match[str]](), []
    for part in _PART.finditer(plain):
        word = part[0].lower()
        name = "month" if word in _MONTH_OF else "weekday" if word in _WEEKDAY_OF else None
        if part[2]:
            numbers.append(part)
        elif name and name not in fields:
            fields[name] = part
        elif not (part[1] or word in _FILLERS):
            return None
    if not 0 < len(numbers) <= 3 or any(len(part[2]) not in (1, 2, 4) for part in numbers):
        return None
    years = [
        p for p in numbers if len(p[2]) == 4 or int(p[2]) > 31 or plain[p.start() - 1 : p.start()] == "'"
    ]
    if not years and len(numbers) + ("month" in fields) == 3:
        years = numbers[-1:]
    rest = [part for part in numbers if part not in years]
    names = ["day"] if "month" in fields else ["month", "day"]
    if len(years) > 1 or len(rest) > len(names) or not 2 <= len(numbers) + ("month" in fields) <= 3:
        return None
    if len(rest) == 2 and numbers[0] not in years:
        first, second = (int(part[2]) for part in rest)
        if first > 12 or (second <= 12 and (day_first or plain[rest[0].end()] == ".")):
            names.reverse()
    return fields | dict(zip(names, rest, strict=False)) | dict(zip(["year"], years, strict=False))


def _spelt(name: str, old: re.Match[str], plain: str) -> str:
    """Return a month's or a weekday's name, in full or short as the old one was."""
    full = old[0].title() in (*_MONTHS, *_WEEKDAYS)
    if old[0].lower() == "may":
        full = plain[old.end() : old.end() + 1] in ("", " ", ",")
    return in_case_of(name if full else name[:3], old[0])


def _ordinal(day: int) -> str:
    return "th" if 11 <= day <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th")
