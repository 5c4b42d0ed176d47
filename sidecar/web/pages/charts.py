"""The geometry of charts. Places are percentages of the plot, so that text never scales."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_MOST_TICKS = 5


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def place(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(100 * min(1.0, max(0.0, share)), 2)


@dataclass(frozen=True)
class Column:
    """`kind` is a CSS class, as in every mark."""

    kind: str
    left: float
    right: float
    height: float
    title: str


@dataclass(frozen=True)
class Line:
    kind: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    low: float
    high: float
    title: str


@dataclass(frozen=True)
class Event:
    """An upright line. It has no `name` where that would run into its neighbour's."""

    x: float
    name: str | None
    title: str


@dataclass(frozen=True, kw_only=True)
class Chart:
    """`summary` and the table say in text what the marks show."""

    title: str
    summary: str
    x: Axis
    y: Axis
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    legend: Sequence[tuple[str, str]] = ()
    columns: Sequence[Column] = ()
    lines: Sequence[Line] = ()
    dots: Sequence[Dot] = ()
    events: Sequence[Event] = ()


def axis(
    title: str, low: float, high: float, write: Callable[[float], str], least_step: float = 1e-3
) -> Axis:
    """An axis that holds a range and ends on round numbers."""
    rough = max((high - low) / _MOST_TICKS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough * (1 - 1e-9))
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    ticks = [(number * step, write(number * step)) for number in range(first, last + 1)]
    return Axis(title, first * step, last * step, ticks)


def share_axis(title: str, high: float = 1.0) -> Axis:
    return axis(title, 0, high, lambda share: f"{share:.0%}", least_step=0.01)
