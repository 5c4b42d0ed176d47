"""Learns the risk of a wrong answer from whichever scores each answer has."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from sidecar.calibration import logistic
from sidecar.calibration.features import doubt_line, measure_of
from sidecar.calibration.fitted import Logistic, Ranking
from sidecar.calibration.traffic import UNJUDGED, Floats, Mask, Traffic
from sidecar.calibration.weights import weigh_by_lead

MIN_LABELS = 30
MIN_OF_EACH = 5
_MAX_EXAMPLES = 20_000  # More would slow a refit and change nothing that can be seen.
_MAX_PATTERNS = 6
_MAX_FEATURES = 48

Pattern = tuple[str, ...]


@dataclass(frozen=True)
class Risk:
    models: tuple[Logistic, ...]  # Best first.
    values: Floats  # For each row, from a model that never saw its label; NaN without a model.
    reason: str | None  # Why there are no models.


def shortfall(wrong: Floats) -> str | None:
    """What a model still needs of these labels."""
    errors = int(wrong.sum())
    if len(wrong) >= MIN_LABELS and min(errors, len(wrong) - errors) >= MIN_OF_EACH:
        return None
    return (
        f"uncalibrated: needs {MIN_LABELS} labels with at least {MIN_OF_EACH} correct and "
        f"{MIN_OF_EACH} incorrect, and has {len(wrong) - errors} and {errors}; send feedback"
    )


def learn(traffic: Traffic) -> Risk:
    """Fit a model for each common set of scores. A fuller one must win on held-out labels."""
    judged = traffic.flag != UNJUDGED
    log_odds = np.full(len(traffic), np.nan)
    if reason := shortfall(traffic.wrong[judged & traffic.labelled]):
        return Risk((), log_odds, reason)
    weights = weigh_by_lead(traffic).weights
    models: list[Logistic] = []
    common = _patterns(traffic, judged)
    singles = [(name,) for name in _features(traffic) if (name,) not in common]
    for pattern in common + singles:
        rows = judged & traffic.has(pattern)
        unserved = rows & np.isnan(log_odds)
        if pattern in singles and not unserved.any():
            continue
        if shortfall(traffic.wrong[rows & traffic.labelled]):
            continue
        model, candidate = fit_pattern(traffic, pattern, rows, weights)
        if _beats(candidate, log_odds, traffic, weights):
            models.insert(0, model)
            log_odds[rows] = candidate[rows]
        elif unserved.any():
            models.append(model)
            log_odds[unserved] = candidate[unserved]
    reason = None if models else "uncalibrated: too few labelled answers share a score"
    return Risk(tuple(models), expit(log_odds), reason)


def fit_pattern(
    traffic: Traffic, pattern: Pattern, rows: Mask, weights: Floats
) -> tuple[Logistic, Floats]:
    """A model of some rows, and every row's log-odds with its own label held out."""
    values = logistic.matrix(traffic, pattern)
    used = np.flatnonzero(rows & traffic.labelled)
    if len(used) > _MAX_EXAMPLES:
        used = used[np.argsort(traffic.lot[used])[:_MAX_EXAMPLES]]
    examples = logistic.Examples(pattern, values[used], traffic.wrong[used], weights[used])
    model = logistic.fit(examples)
    log_odds = np.where(rows, logistic.logits(model, pattern, values), np.nan)
    log_odds[used] = logistic.held_out_logits(examples, traffic.lot[used])
    return model, log_odds


def ranks(ranking: Ranking, traffic: Traffic) -> Floats:
    """`Ranking.rank` for every row; NaN where it gives None or nothing was judged."""
    result = np.full(len(traffic), np.nan)
    for model in ranking.models:
        values = logistic.matrix(traffic, model.features)
        result = np.where(np.isnan(result), logistic.logits(model, model.features, values), result)
    for name, column in traffic.features.items():
        if not ranking.models and measure_of(name) in ranking.scales:
            offset, slope = doubt_line(measure_of(name), ranking.scales[measure_of(name)])
            result = np.fmax(result, offset + slope * column)
    return np.where(traffic.flag == UNJUDGED, np.nan, result)


def commonest_patterns(traffic: Traffic, rows: Mask, free_only: bool = False) -> list[Pattern]:
    """The sets of scores that most of the traffic in some rows has, commonest first."""
    names = _features(traffic)
    codes = np.zeros(len(traffic), dtype=np.int64)
    for bit, name in enumerate(names):
        present = traffic.has([name])
        if free_only and name in traffic.bought:
            present &= ~traffic.bought[name]
        codes |= present.astype(np.int64) << bit
    distinct, position = np.unique(codes[rows], return_inverse=True)
    order = np.argsort(-np.bincount(position, traffic.mass[rows]), kind="stable")
    return [
        tuple(name for bit, name in enumerate(names) if code >> bit & 1)
        for code in distinct[order[:_MAX_PATTERNS]]
        if code
    ]


def _patterns(traffic: Traffic, rows: Mask) -> list[Pattern]:
    found = commonest_patterns(traffic, rows) + commonest_patterns(traffic, rows, free_only=True)
    return sorted(set(found), key=lambda pattern: (len(pattern), pattern))


def _features(traffic: Traffic) -> list[str]:
    """Those on most labels first."""
    labelled = traffic.labelled
    counts = {name: (traffic.has([name]) & labelled).sum() for name in traffic.features}
    return sorted(counts, key=lambda name: (-counts[name], name))[:_MAX_FEATURES]


def _beats(candidate: Floats, current: Floats, traffic: Traffic, weights: Floats) -> bool:
    rows = traffic.labelled & ~np.isnan(candidate) & ~np.isnan(current)
    new, old = (
        logistic.log_loss(log_odds[rows], traffic.wrong[rows], weights[rows])
        for log_odds in (candidate, current)
    )
    return new < old
