"""Everything that labels say about one service and model, and about two models side by side."""

import math
from collections import Counter

import numpy as np
from msgspec.structs import replace

from sidecar.calibration.drift import drift
from sidecar.calibration.features import (
    DOUBT,
    DOUBT_FEATURE,
    RISK_FEATURE,
    measure_of,
)
from sidecar.calibration.figures import ScoreStudy, ranked_variants
from sidecar.calibration.fitted import CertificationState
from sidecar.calibration.method_worth import judge_agreement, methods_worth
from sidecar.calibration.rates import error_rate, label_warnings, trusted, weighted_share
from sidecar.calibration.resampling_gain import resampling_worth
from sidecar.calibration.results import (
    ClassFigures,
    Comparison,
    Estimate,
    GroupReport,
    Probability,
)
from sidecar.calibration.risk import Risk, leading_features, shortfall
from sidecar.calibration.separation import reliability
from sidecar.calibration.targets import describe, unflagged_now
from sidecar.calibration.traffic import Traffic
from sidecar.calibration.weights import lead_feature, weigh_by_lead
from sidecar.config.settings import Settings
from sidecar.domain.scores import MEASURES
from sidecar.signals.registry import RUN_SIGNALS

_MAX_CLASSES = 20


def group_report(
    group: tuple[str, str],
    traffic: Traffic,
    risk: Risk,
    progress: CertificationState,
    settings: Settings,
) -> GroupReport:
    flag, weighting = settings.flag.of(group[0]), weigh_by_lead(traffic)
    if risk.model:
        traffic = traffic.with_feature(RISK_FEATURE, risk.values)
    fair = trusted(traffic)
    fair_weighting = weighting if fair is traffic else weigh_by_lead(fair)
    audited = traffic.keep_labels(traffic.audit)
    unflagged = unflagged_now(traffic, progress.gate_for(flag), risk)
    variants = [ranked_variants(traffic, measure) for measure in reported_measures(traffic)]
    studies = [ScoreStudy(traffic, feature) for names in variants for feature in names]
    probability = Probability(reason=risk.reason)
    if risk.model:
        studies.append(ScoreStudy(traffic, RISK_FEATURE))
        checked = studies[-1] if fair is traffic else ScoreStudy(fair, RISK_FEATURE)
        probability = _probability(checked, risk)
    return GroupReport(
        service=group[0],
        model=group[1] or None,
        answers=round(traffic.mass.sum()),
        n_correct=int((traffic.wrong == 0).sum()),
        n_incorrect=int((traffic.wrong == 1).sum()),
        audit_labels=int(audited.labelled.sum()),
        error_rate=error_rate(fair, fair_weighting),
        audit_error_rate=error_rate(audited, weigh_by_lead(audited)),
        unflagged_error_rate=error_rate(fair, fair_weighting, unflagged),
        scores=tuple(study.figures() for study in studies),
        probability=probability,
        threshold=describe(progress, traffic, flag, risk),
        drift=drift(fair, [names[0] for names in variants], risk.values),
        resampling=resampling_worth(traffic),
        methods=methods_worth(traffic, flag.thresholds),
        judge=judge_agreement(traffic),
        classes=_classes(fair, settings.calibration.min_class_labels),
        true_label_share=_true_label_share(traffic),
        warnings=tuple(label_warnings(traffic, weighting)),
    )


def reported_measures(traffic: Traffic) -> list[str]:
    """Those that some answer has: the papers' scores, the doubt, free signals, the team's own."""
    found = {measure_of(name) for name in traffic.features if name != RISK_FEATURE}
    known = [name for name in (*MEASURES, DOUBT, *RUN_SIGNALS) if name in found]
    return [*known, *sorted(found.difference(known))]


def compare(first: GroupReport, second: GroupReport) -> Comparison:
    return Comparison(
        services=(first.service, second.service),
        models=(first.model or "", second.model or ""),
        error_rate_difference=difference(first.error_rate, second.error_rate),
        true_label_share_difference=difference(first.true_label_share, second.true_label_share),
    )


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Newcombe's interval, from the two intervals."""
    match first, second:
        case (
            Estimate(float(a), float(a_low), float(a_high)),
            Estimate(float(b), float(b_low), float(b_high)),
        ):
            down, up = math.hypot(b - b_low, a_high - a), math.hypot(b_high - b, a - a_low)
            return Estimate(b - a, b - a - down, b - a + up)
    return Estimate(reason=first.reason or second.reason)


def _probability(study: ScoreStudy, risk: Risk) -> Probability:
    sample = study.sample
    names = (measure_of(name) for name in leading_features(risk))
    known = Probability(scores=tuple(dict.fromkeys(names)), borrowed_labels=risk.borrowed_labels)
    if risk.borrowed_labels and shortfall(sample.wrong.astype(float)):
        reason = (
            f"learned from {risk.borrowed_labels:,} labels of the service's other models, and "
            "this one has too few to check it"
        )
        return replace(known, reason=reason)
    if not len(sample.values):
        return replace(
            known, reason="unchecked: no labelled answer in the audit sample has a learned risk"
        )
    base_rate = float(np.average(sample.wrong, weights=sample.weights))
    return replace(
        known,
        calibration_error=sum(b.share * abs(b.error_rate - b.score) for b in reliability(sample)),
        brier=float(np.average((sample.values - sample.wrong) ** 2, weights=sample.weights)),
        brier_without_scores=base_rate * (1 - base_rate),
    )


def _classes(traffic: Traffic, min_labels: int) -> tuple[ClassFigures, ...]:
    """Those with most labels."""
    labels = Counter(name for names in traffic.classes[traffic.labelled] for name in names)
    figures, traffic = [], traffic.only(DOUBT_FEATURE, RISK_FEATURE, lead_feature(traffic) or "")
    for name in sorted(labels, key=lambda name: (-labels[name], name))[:_MAX_CLASSES]:
        members = traffic.of_class(name)
        rate = error_rate(members, weigh_by_lead(members))
        enough = labels[name] >= min_labels
        figures.append(ClassFigures(name, round(members.mass.sum()), labels[name], enough, rate))
    return tuple(figures)


def _true_label_share(traffic: Traffic) -> Estimate:
    """The mean share of the votes that went to the label which feedback named."""
    for feature in ranked_variants(traffic, "ensemble_certainty"):
        voted = traffic.unselected(feature)
        voted = voted.keep_labels(~np.isnan(voted.true_share))
        if (rows := voted.labelled).any():
            weights = weigh_by_lead(voted).weights[rows]
            return Estimate(*weighted_share(voted.true_share[rows], weights))
    return Estimate(reason="send `true_label` with feedback on answers that have votes")
