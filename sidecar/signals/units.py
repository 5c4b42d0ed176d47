"""The other units in which a source may give an amount."""

from collections.abc import Iterator

from sidecar.signals.values import Value

_DAY = 1440
# In speech a month is also 30 days or four weeks, and a year 52 weeks.
MINUTES: dict[str, tuple[float, ...]] = {
    "second": (1 / 60,),
    "minute": (1,),
    "hour": (60,),
    "day": (_DAY,),
    "week": (7 * _DAY,),
    "month": (365 * _DAY / 12, 30 * _DAY, 28 * _DAY),
    "year": (365 * _DAY, 364 * _DAY),
}
# By the unit of a reply's number: what it is multiplied by in a unit that tools often use.
_FACTORS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("mile", "miles", "mph"), (1.609, 1609)),
    **dict.fromkeys(("min", "minutes"), (60, 60_000)),
    "hours": (60, 3600),
    **dict.fromkeys(("lb", "lbs"), (0.4536,)),
    **dict.fromkeys(("s", "sec", "seconds"), (1000,)),
    "km": (1 / 1.609, 1000),
    "kg": (1 / 0.4536, 1000),
    **{
        unit: tuple(base**n for base in (1000, 1024) for n in range(1, power + 1))
        for power, prefix in enumerate("kmgt", 1)
        for unit in (f"{prefix}b", f"{prefix}ib")
    },
}


def conversions_of(value: Value) -> Iterator[tuple[float, float]]:
    """The amount in each other unit, with the margin that its rounding leaves."""
    amount, margin = value.readings[0], value.precision / 2
    if value.unit == "°f":
        yield abs(amount - 32) / 1.8, margin / 1.8
    elif value.unit == "°c":
        yield amount * 1.8 + 32, margin * 1.8
    for factor in _FACTORS.get(value.unit, ()):
        yield amount * factor, margin * factor
