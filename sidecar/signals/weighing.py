"""Weighs the free signals with no labels, against what is usual for their service."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from sidecar.signals.registry import FREE_SIGNALS

RECENT = 500  # How many of a service's newest answers say what is usual.
FLAG_LOG_ODDS = 0.0  # The default flag is raised at and above this.
_CLEAN_LOG_ODDS = -2.0


class Usual(Struct, frozen=True):
    means: dict[str, float] = {}


UNKNOWN_SERVICE = Usual()


def usual_of(recent: Sequence[Mapping[str, float]]) -> Usual:
    """From the `signals` of a service's newest answers."""
    count = len(recent) + 20
    return Usual({n: sum(each.get(n, 0) for each in recent) / count for n in FREE_SIGNALS})


def transformed(name: str, value: float) -> float:
    """The scale on which a free signal's effect on the log-odds is taken to be linear."""
    return math.log2(1 + value) if FREE_SIGNALS[name].unit == "count" else value


def weigh(values: Mapping[str, float], usual: Usual) -> tuple[float | None, tuple[str, ...]]:
    """The log-odds of a wrong answer, and the signals that flag it."""
    if not values:
        return None, ()
    parts = {
        name: FREE_SIGNALS[name].weight
        * transformed(name, max(value - usual.means.get(name, 0), 0))
        for name, value in values.items()
    }
    log_odds = _CLEAN_LOG_ODDS + sum(parts.values())
    flags = sorted((name for name in parts if parts[name] > 0), key=lambda name: -parts[name])
    return log_odds, tuple(flags) if log_odds >= FLAG_LOG_ODDS else ()
