"""Weighs the free signals with no labels, against what is usual for their service.

A signal counts by how far it is from the service's mean, in units of its spread there. So what
an app does all the time counts for little, and what it seldom does counts for much.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from sidecar.domain.findings import StoredFinding
from sidecar.signals.registry import FINDING_KINDS, FREE_SIGNALS, SIGNAL_OF_FINDING

RECENT = 500  # How many of a service's newest answers say what is usual.
FLAG_LOG_ODDS = 0.0  # The default flag is raised at and above this.

PRIOR_RUNS = 10  # A signal's `typical` value counts as this many of the service's own runs.
# Without a floor, the one case of a signal that is always 0 would outweigh all others.
MIN_SPREAD = {"count": 0.5, "share": 0.2}
MIN_CUT = 0.4  # However calm the service, a flag needs this much.
FLAGGED_SHARE = 0.2  # Beyond findings that flag alone, at most about this share is flagged.
_RUNS_FOR_CUT = 20
_MARGIN = 0.1
_HABITUAL = 0.4  # A mean count, at which about four runs in ten have the finding.
_NAMED_SHARE = 0.2  # A signal is named as a reason when it has this share of the largest part.

WEIGHTS = {name: signal.weight for name, signal in FREE_SIGNALS.items() if signal.weight}


class Usual(Struct, frozen=True):
    scales: dict[str, tuple[float, float]]  # By signal: its mean, and its weight for each unit.
    cut: float = MIN_CUT  # The total from which an answer is flagged.


class Weighed(NamedTuple):
    log_odds: float | None
    parts: dict[str, float]
    flags: tuple[str, ...]


def transformed(name: str, value: float) -> float:
    """The scale on which a free signal's effect on the log-odds is taken to be linear."""
    return math.log2(1 + value) if FREE_SIGNALS[name].unit == "count" else value


def usual_of(
    recent: Sequence[Mapping[str, float]], weights: Mapping[str, float] = WEIGHTS
) -> Usual:
    """From the `signals` of a service's newest answers."""
    scales, totals = {}, [0.0] * len(recent)
    for name, weight in weights.items():
        signal = FREE_SIGNALS[name]
        column = {n: transformed(name, run[name]) for n, run in enumerate(recent) if name in run}
        runs = len(column) + PRIOR_RUNS
        mean = (sum(column.values()) + PRIOR_RUNS * transformed(name, signal.typical)) / runs
        variance = sum((value - mean) ** 2 for value in column.values()) / runs
        slope = weight / math.sqrt(variance + MIN_SPREAD[signal.unit] ** 2)
        slope *= 1 if signal.direction == "high" else -1
        scales[name] = mean, slope
        for place, value in column.items():
            totals[place] += slope * (value - mean)
    if len(totals) < _RUNS_FOR_CUT:
        return Usual(scales)
    usual_top = sorted(totals)[int(len(totals) * (1 - FLAGGED_SHARE))]
    return Usual(scales, max(usual_top + 1e-6, MIN_CUT))


UNKNOWN_SERVICE = usual_of([])


def weigh(values: Mapping[str, float], findings: Sequence[StoredFinding], usual: Usual) -> Weighed:
    """A signal that is null counts as usual."""
    if FREE_SIGNALS.keys().isdisjoint(values):
        return Weighed(None, {}, ())
    parts = {
        name: slope * (transformed(name, values[name]) - mean)
        for name, (mean, slope) in usual.scales.items()
        if name in values
    }
    log_odds = sum(parts.values()) - usual.cut
    known = [each for each in findings if each.code in FINDING_KINDS]
    if alone := next((each for each in known if _flags_alone(each, usual)), None):
        # Lifted past the flag, in the same order among themselves.
        name, lift = SIGNAL_OF_FINDING[alone.code].name, _softplus(-log_odds) + _MARGIN
        parts[name] = max(parts.get(name, 0), 0) + lift
        log_odds += lift
    elif all(FINDING_KINDS[each.code].severity == "note" for each in known):
        # A flag needs something that a reviewer can check.
        log_odds = min(log_odds, -_MARGIN * math.exp(-max(log_odds, 0)))
    raised = {name: round(part, 3) for name, part in parts.items() if part >= 0.001}
    if log_odds < FLAG_LOG_ODDS:
        return Weighed(log_odds, raised, ())
    least = _NAMED_SHARE * max(raised.values())
    named = (name for name, part in raised.items() if part >= least)
    return Weighed(log_odds, raised, tuple(sorted(named, key=lambda name: -raised[name])))


def _flags_alone(finding: StoredFinding, usual: Usual) -> bool:
    severity = FINDING_KINDS[finding.code].severity
    mean, _ = usual.scales.get(SIGNAL_OF_FINDING[finding.code].name, (0.0, 0.0))
    is_grave = severity == "decisive" or (severity == "strong" and mean < _HABITUAL)
    return is_grave and finding.turns_ago <= 0


def _softplus(value: float) -> float:
    return max(value, 0) + math.log1p(math.exp(-abs(value)))
