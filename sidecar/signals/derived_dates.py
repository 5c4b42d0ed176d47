"""Dates, times and durations that a reply works out from those that it was given."""

import re
from collections.abc import Sequence
from itertools import accumulate, combinations

from sidecar.signals.sources import Sources
from sidecar.signals.values import Value

_LONGEST_SLOT = 120  # In minutes.
_FEW_DATES = 3  # Among more, one is the right distance from almost any day.
_FEW_TIMES = 4
_CLOCK_UNITS = {"minute": 1, "min": 1, "hour": 60}
_DAYS_BEFORE = tuple(accumulate((0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30)))
_DAYS = {"day": 1, "days": 1, "week": 7, "weeks": 7}
_NEAR_DAY = re.compile(
    r"\b(?:tomorrow|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\W+$", re.I
)
_ZONE = re.compile(r"\.? \(?(?:[A-Z]{1,3}T|(?:(?:[A-Z][a-z]+ ){1,3}|local |your )[Tt]ime)\b")


def is_worked_out(value: Value, before: Sequence[Value], text: str, sources: Sources) -> bool:
    """`before` are the values that stand just before it in the reply's `text`."""
    if value.kind == "time":
        return _ends_a_slot(value, before, sources) or _is_local(value, text, sources)
    if value.kind == "number":
        return bool(value.readings) and _is_time_between(value, sources)
    return value.kind == "date" and _is_counted(value, before, text, sources)


def _is_time_between(duration: Value, sources: Sources) -> bool:
    """The minutes or hours from one of the sources' times to another, as a reply rounds them."""
    if (minutes := _CLOCK_UNITS.get(duration.unit.removesuffix("s"))) is None:
        return False
    times, margin = sources.clock_times, max(duration.precision * minutes / 2, 1)
    return len(times) <= _FEW_TIMES and any(
        abs(abs(first - second) - duration.readings[0] * minutes) <= margin
        for first, second in combinations(times, 2)
    )


def _ends_a_slot(time: Value, before: Sequence[Value], sources: Sources) -> bool:
    """As 10:00 does in "9:30 to 10:00", where the sources give 30 minutes."""
    starts = before[-1].readings if before and before[-1].kind == "time" else ()
    lengths = {(time.readings[0] - start) % 720 for start in starts}
    return any(0 < each <= _LONGEST_SLOT and each in sources.numbers for each in lengths)


def _is_local(time: Value, text: str, sources: Sources) -> bool:
    """The reply names a time zone, and the sources give times in UTC."""
    names_zone = _ZONE.match(text, time.start + len(time.text)) is not None
    return names_zone and any(map(sources.mentions, (":00z", "0+00:00", " utc")))


def _is_counted(date: Value, before: Sequence[Value], text: str, sources: Sources) -> bool:
    """As in "Tomorrow, March 11" and "in 5 days, by March 15", where today is March 10."""
    if len(sources.dates) > _FEW_DATES:
        return False
    gaps = {v.readings[0] * _DAYS[v.unit] for v in before if v.unit in _DAYS and v.readings}
    if _NEAR_DAY.search(text[max(date.start - 16, 0) : date.start]):
        gaps |= {-1, *range(1, 8)}
    day = _day_of_year(date.readings[0])
    return any(
        (day - _day_of_year(known) - gap) % 365 == 0 for known in sources.dates for gap in gaps
    )


def _day_of_year(reading: float) -> int:
    month, day = divmod(int(reading), 100)
    return _DAYS_BEFORE[(month - 1) % 12] + day
