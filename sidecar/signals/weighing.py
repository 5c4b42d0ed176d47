"""Weighs the free signals with no labels, against what is usual for their service.

A signal counts by how far it is from the service's mean, in units of its spread there. So what
an app does all the time counts for little, and what it seldom does counts for much.
"""

import math
from array import array
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from sidecar.domain.findings import StoredFinding
from sidecar.signals.registry import BOUGHT_FINDINGS, FINDING_KINDS, FREE_SIGNALS, SIGNAL_OF_FINDING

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
_FREE_FINDINGS = FINDING_KINDS.keys() - BOUGHT_FINDINGS
_COUNTS = frozenset(name for name, signal in FREE_SIGNALS.items() if signal.unit == "count")


class Usual(Struct, frozen=True):
    scales: dict[str, tuple[float, float]]  # By signal: its mean, and its weight for each unit.
    cut: float = MIN_CUT  # The total from which an answer is flagged.


class Weighed(NamedTuple):
    log_odds: float | None
    parts: dict[str, float]
    flags: tuple[str, ...]


def transformed(name: str, value: float) -> float:
    """The scale on which a free signal's effect on the log-odds is taken to be linear."""
    return math.log2(1 + value) if name in _COUNTS else value


def row_of(signals: Mapping[str, float], weights: Mapping[str, float] = WEIGHTS) -> bytes:
    """One answer's weighed signals as they count, packed. NaN stands for null."""
    values = [transformed(name, signals[name]) if name in signals else math.nan for name in weights]
    return array("d", values).tobytes()


def usual_of(
    recent: Sequence[Mapping[str, float]], weights: Mapping[str, float] = WEIGHTS
) -> Usual:
    """From the `signals` of a service's newest answers."""
    return usual_of_rows([row_of(each, weights) for each in recent], weights)


def usual_of_rows(rows: Collection[bytes], weights: Mapping[str, float] = WEIGHTS) -> Usual:
    signals = [FREE_SIGNALS[name] for name in weights]
    values = np.frombuffer(b"".join(rows)).reshape(len(rows), len(weights))
    present = ~np.isnan(values)
    runs = present.sum(axis=0) + PRIOR_RUNS
    typical = np.array([transformed(each.name, each.typical) for each in signals])
    means = (np.where(present, values, 0).sum(axis=0) + PRIOR_RUNS * typical) / runs
    gaps = np.where(present, values - means, 0)
    floors = np.array([MIN_SPREAD[each.unit] ** 2 for each in signals])
    signed = [weights[each.name] * (1 if each.direction == "high" else -1) for each in signals]
    slopes = np.array(signed) / np.sqrt((gaps**2).sum(axis=0) / runs + floors)
    scales = dict(zip(weights, zip(means.tolist(), slopes.tolist(), strict=True), strict=True))
    if len(rows) < _RUNS_FOR_CUT:
        return Usual(scales)
    totals = np.sort((slopes * gaps).cumsum(axis=1)[:, -1])
    return Usual(scales, max(float(totals[int(len(rows) * (1 - FLAGGED_SHARE))]) + 1e-6, MIN_CUT))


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
    known = [each for each in findings if each.code in _FREE_FINDINGS]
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
