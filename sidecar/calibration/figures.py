"""The figures of one score, and the answer to a question about one."""

import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict, replace

from sidecar.calibration import separation
from sidecar.calibration.features import (
    DOUBT_FEATURE,
    RISK,
    falls_with_doubt,
    feature_name,
    is_own,
    measure_of,
    method_of,
)
from sidecar.calibration.rates import error_rate, label_warnings, range_warnings, trusted
from sidecar.calibration.results import Calibration, Query, ScoreFigures
from sidecar.calibration.separation import Labelled
from sidecar.calibration.threshold_choices import threshold_choices
from sidecar.calibration.traffic import Traffic
from sidecar.calibration.weights import lead_feature, weigh, weigh_by_lead
from sidecar.domain.scores import MEASURES
from sidecar.signals.registry import SIGNALS

_NEED_BOTH = ("ks_statistic", "ks_pvalue", "auroc", "auroc_interval", "catch_curve")
_LARGEST = 1e290  # Weighted sums of larger values would overflow.
_COVERED_FOR_CATCH = 0.9
_DECIMALS = 9  # Sums in another order differ in their last bits, which must not break a tie.


def ranked_variants(traffic: Traffic, measure: str) -> list[str]:
    """A score's features, one for each method: the one with most usable labels first."""

    def support(feature: str) -> tuple[int, float]:
        usable = traffic.only(feature).unselected(feature)
        return int(usable.labelled.sum()), float(usable.mass.sum())

    names = traffic.variants(measure)
    return sorted(names, key=support, reverse=True) if len(names) > 1 else names


class ScoreStudy:
    """One feature on the answers where it is not selectively missing, weighted in its strata."""

    def __init__(self, traffic: Traffic, feature: str) -> None:
        self.feature = feature
        self.usable = traffic.only(feature, DOUBT_FEATURE).unselected(feature)
        self.coverage = traffic.share(traffic.has([feature])) if len(traffic) else None
        self.from_audit = traffic.is_selective(feature)
        self.own = is_own(measure_of(feature))
        values = self.usable.column(feature)
        self.values = np.clip(values, -_LARGEST, _LARGEST) if self.own else values.round(_DECIMALS)
        self.weighting = weigh(self.usable, self.values)
        rows = self.usable.labelled
        wrong = self.usable.wrong[rows] == 1
        self.sample = Labelled(self.values[rows], wrong, self.weighting.weights[rows])

    def figures(self, absent: str | None = None) -> ScoreFigures:
        """`absent` says why no answer has the score, if the caller knows."""
        figures = self._separation(absent)
        if figures.direction is None:
            return figures
        sign = -1 if figures.direction == "low" else 1
        # Labels on flagged answers alone would have every threshold catch nearly all errors.
        is_covered = self.usable.share(self.weighting.covered) >= _COVERED_FOR_CATCH
        labels = self.sample if is_covered and figures.auroc is not None else None
        choices = threshold_choices(self.values, self.usable.mass, labels, sign)
        return replace(figures, thresholds=choices)

    def _separation(self, absent: str | None) -> ScoreFigures:
        sample, measure = self.sample, measure_of(self.feature)
        figures = ScoreFigures(
            score=measure,
            method=method_of(self.feature),
            direction=None if self.own else "low" if falls_with_doubt(measure) else "high",
            basis="audit" if self.from_audit else "all",
            coverage=self.coverage,
            mean=self._mean(),
            n_correct=int((~sample.wrong).sum()),
            n_incorrect=int(sample.wrong.sum()),
        )
        if not len(sample.values):
            missing = (*_NEED_BOTH, "histogram", "reliability")
            return replace(figures, unavailable=dict.fromkeys(missing, absent or self._no_labels()))
        figures = replace(
            figures,
            histogram=separation.histogram(sample, *self._range()),
            reliability=separation.reliability(sample),
        )
        if not (figures.n_correct and figures.n_incorrect):
            kind = "incorrect" if figures.n_correct else "correct"
            reason = f"uncalibrated: no answer with {measure} is labelled {kind} yet; label more"
            return replace(figures, unavailable=dict.fromkeys(_NEED_BOTH, reason))
        statistic, pvalue = separation.ks_test(sample, exact=measure in (*MEASURES, RISK))
        low_is_doubtful = (
            separation.auroc_terms(sample)[0] < 0.5 if self.own else falls_with_doubt(measure)
        )
        sign = -1 if low_is_doubtful else 1
        by_doubt = Labelled(sign * sample.values, sample.wrong, sample.weights)
        area, low, high = separation.auroc(by_doubt)
        return replace(
            figures,
            direction="low" if low_is_doubtful else "high",
            ks_statistic=statistic,
            ks_pvalue=pvalue,
            auroc=area,
            auroc_interval=(low, high),
            catch_curve=separation.catch_curve(by_doubt),
        )

    def _range(self) -> tuple[float, float]:
        measure = measure_of(self.feature)
        least, most = float(self.sample.values.min()), float(self.sample.values.max())
        if self.own:
            return least, most if most > least else least + max(abs(least), 1.0)
        unit = SIGNALS[measure].unit if measure in SIGNALS else None
        return min(least, 0.0), max(most, 0.1 if unit == "nats" else 1.0)

    def _mean(self) -> float | None:
        return (
            float(np.average(self.values, weights=self.usable.mass)) if len(self.usable) else None
        )

    def _no_labels(self) -> str:
        measure = measure_of(self.feature)
        if self.from_audit:
            return (
                f"uncalibrated: only some answers are resampled to get {measure}, so it is "
                "judged on the audit sample alone; label audit answers, or raise flag.audit_rate"
            )
        if not len(self.usable):
            return f"uncalibrated: no answer in the window has {measure}; see an answer's reasons"
        return f"uncalibrated: no answer with {measure} has a label; send feedback"


def calibrate(
    traffic: Traffic, query: Query, min_class_labels: int, no_risk: str | None = None
) -> Calibration:
    """`traffic` is the service and model asked for. `no_risk` says why it lacks that score."""
    measure = query.score or measure_of(lead_feature(traffic) or RISK)
    variants = ranked_variants(traffic, measure)
    feature = feature_name(measure, {measure: query.method or ""})
    if variants and not query.method:
        feature = variants[0]
    fallback = None
    if query.class_name is not None:
        members = traffic.of_class(query.class_name)
        labels = int(members.unselected(feature).labelled.sum())
        if labels >= min_class_labels:
            traffic = members
        else:
            fallback = (
                f"{query.class_name!r} has {labels} of the {min_class_labels} labels that a class "
                "needs, so these figures are of all classes"
            )
    study, weighting = ScoreStudy(traffic, feature), weigh_by_lead(traffic)
    figures = study.figures(no_risk)
    fair = trusted(traffic)
    rate = error_rate(fair, weighting if fair is traffic else weigh_by_lead(fair))
    warnings = label_warnings(traffic, weighting)
    warnings += range_warnings(study.usable, study.weighting, feature)
    if len(traffic) and traffic.group.min() < traffic.group.max():
        warnings.append("these figures mix services or models; name one with service and model")
    tails = UNSET if query.at is None else separation.tails(study.sample, query.at)
    unavailable = dict(figures.unavailable)
    if query.at is not None and figures.auroc is None:
        unavailable["tails"] = unavailable["auroc"]
    if rate.reason:
        unavailable["error_rate"] = rate.reason
    return Calibration(
        **asdict(replace(figures, unavailable=unavailable)),
        service=query.service,
        model=query.model,
        class_name=None if fallback else query.class_name,
        fallback=fallback,
        other_methods=tuple(method_of(name) or "" for name in variants if name != feature),
        tails=tails,
        error_rate=rate,
        warnings=tuple(dict.fromkeys(warnings)),
    )
