"""What each way of buying evidence cost, what it added, and how far labels bear out the judge."""

import numpy as np
from msgspec.structs import replace

from sidecar.calibration.features import doubt_line, measure_of
from sidecar.calibration.figures import ScoreStudy, ranked_variants
from sidecar.calibration.rates import weighted_share
from sidecar.calibration.resampling_gain import with_gain
from sidecar.calibration.results import Estimate, JudgeAgreement, MethodWorth
from sidecar.calibration.traffic import FLAGGED, Mask, Traffic
from sidecar.config.flag import ThresholdSettings
from sidecar.domain.evidence import METHODS, Method
from sidecar.signals.registry import BOUGHT_SIGNALS, SIGNALS

_MIDDLE = 0.5  # Past it, a share that has no threshold speaks against an answer.
_FEWEST_LABELS = 5


def methods_worth(traffic: Traffic, thresholds: ThresholdSettings) -> tuple[MethodWorth, ...]:
    """Of those that spent tokens in the window."""
    used = np.flatnonzero(traffic.method_tokens.any(axis=0))
    return tuple(_worth(traffic, METHODS[place], thresholds) for place in used)


def judge_agreement(traffic: Traffic) -> JudgeAgreement | None:
    """Of the judge that has most labels, on answers that it was not chosen for."""
    [name] = (name for name, signal in BOUGHT_SIGNALS.items() if signal.method == "judge")
    if not (variants := ranked_variants(traffic, name)):
        return None
    sample = ScoreStudy(traffic, variants[0]).sample
    agrees = ((sample.values > _MIDDLE) == sample.wrong).astype(float)

    def share(rows: Mask, kind: str) -> Estimate:
        if not rows.any():
            return Estimate(reason=f"no {kind} answer of the audit sample has the judge's view")
        return Estimate(*weighted_share(agrees[rows], sample.weights[rows]))

    return JudgeAgreement(
        labels=len(agrees),
        overall=share(np.ones(len(agrees), dtype=bool), "labelled"),
        on_wrong=share(sample.wrong, "wrong"),
        on_right=share(~sample.wrong, "right"),
    )


def _worth(traffic: Traffic, method: Method, thresholds: ThresholdSettings) -> MethodWorth:
    spent = traffic.method_tokens[:, METHODS.index(method)]
    tokens, paid = float(traffic.mass @ spent), float(traffic.mass[spent > 0].sum())
    features = [name for name in traffic.bought if SIGNALS[measure_of(name)].method == method]
    features = list(filter(traffic.is_bought, features))
    added = (spent > 0) & _added_flags(traffic, features, thresholds)
    caught = _wrong_among(traffic, added)
    worth = MethodWorth(
        method=method,
        answers=round(paid),
        tokens=round(tokens),
        tokens_per_answer=tokens / paid,
        flags_added=round(traffic.mass[added].sum()),
        errors_caught=caught,
        tokens_per_error=_for_each(tokens, caught),
    )
    if not features:
        return replace(worth, reason="it gave no score; an answer's `unavailable` says why")
    return with_gain(worth, traffic, features)


def _added_flags(traffic: Traffic, features: list[str], thresholds: ThresholdSettings) -> Mask:
    """Flags that only evidence raised. Of several methods, each that shows doubt is credited."""
    doubts = np.count_nonzero(traffic.method_tokens, axis=1) == 1
    for name in features:
        measure = measure_of(name)
        offset, slope = doubt_line(measure, thresholds.scales.get(measure, _MIDDLE))
        doubts |= traffic.bought[name] & (offset + slope * traffic.column(name) > 1)
    is_new = traffic.has_evidence & (traffic.free_flag != FLAGGED) & (traffic.flag == FLAGGED)
    return np.asarray(is_new & doubts)


def _wrong_among(traffic: Traffic, rows: Mask) -> Estimate:
    """Labelled ones count as they are, and the rest at the labelled ones' rate."""
    wrong = traffic.wrong[rows & traffic.labelled]
    known, rest = float(wrong.sum()), float(traffic.mass[rows & ~traffic.labelled].sum())
    if not rest:
        return Estimate(known, known, known)
    if len(wrong) < _FEWEST_LABELS:
        return Estimate(
            reason=f"it needs labels on {_FEWEST_LABELS} of the answers that it flagged"
        )
    share, low, high = weighted_share(wrong, np.ones(len(wrong)))
    return Estimate(known + rest * share, known + rest * low, known + rest * high)


def _for_each(tokens: float, caught: Estimate) -> Estimate:
    if not (caught.estimate and caught.low and caught.high):
        return Estimate(reason=caught.reason or "it is not known to have caught any")
    return Estimate(tokens / caught.estimate, tokens / caught.high, tokens / caught.low)
