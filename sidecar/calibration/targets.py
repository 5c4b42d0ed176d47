"""Keeps a group's learned threshold: certifies it on schedule, renews it and withdraws it."""

import math

import numpy as np
from msgspec.structs import replace

from sidecar.calibration import certificate, learned_flag, schedule
from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.fitted import CertificationState, CertifiedThreshold, Ranking
from sidecar.calibration.rates import error_rate, trusted
from sidecar.calibration.results import ThresholdState
from sidecar.calibration.risk import Risk, ranks
from sidecar.calibration.traffic import FLAGGED, UNJUDGED, Mask, Traffic
from sidecar.calibration.weights import weigh_by_lead
from sidecar.config.flag import FlagRules

_FURTHEST_LOOK = 10  # How far ahead to search for a look that could pass.
# Every refit may withdraw a certificate, so it takes labels this unlikely under the target.
_REFUTED = 1e-4


def advance(
    progress: CertificationState,
    traffic: Traffic,
    risk: Risk | None,
    flag: FlagRules,
    now: float,
    period: float,
) -> CertificationState:
    """Times are in seconds. The error probability is shared out anew in each `period`."""
    if progress.goal != flag.goal:
        progress = CertificationState(goal=flag.goal, period_start=now)
    if flag.target_error_rate is not None:
        progress = _renewed(progress, traffic, flag.target_error_rate, now, period)
        return _look(progress, traffic, flag, flag.target_error_rate, now)
    if flag.target_flag_rate is not None:
        return replace(progress, gate=_flag_rate_gate(traffic, risk, flag, flag.target_flag_rate))
    gate = learned_flag.contest(risk, flag, progress.gate is not None).gate if risk else None
    return replace(progress, gate=gate)


def describe(
    progress: CertificationState, traffic: Traffic, flag: FlagRules, risk: Risk | None = None
) -> ThresholdState:
    """Say where the threshold stands. It takes no look, so anyone may ask at any time."""
    if progress.goal != flag.goal:
        progress = CertificationState()
    gate = progress.gate_for(flag)
    state = ThresholdState(
        state="certified" if gate else "waiting",
        target_error_rate=flag.target_error_rate,
        target_flag_rate=flag.target_flag_rate,
        confidence=flag.confidence,
        flag_rate=traffic.share(flagged_now(traffic, gate, risk)),
    )
    if not flag.has_target:
        return _without_target(state, gate, flag, risk)
    if gate:
        return state
    if flag.target_error_rate is not None:
        look = progress.hopeful_look or progress.looks + 1
        held = certificate.split_labels(trusted(_since_withdrawal(traffic, progress))).size
        needed = max(schedule.labels_at(look, flag.target_error_rate) - held, 0)
        return replace(state, labels_needed=needed, reason=_waiting(progress, needed))
    least = math.ceil(math.log(1 - flag.confidence) / math.log(1 - (flag.target_flag_rate or 0)))
    return replace(state, reason=f"needs {least:,} scored answers, and a worker to refit")


def flagged_now(
    traffic: Traffic, gate: CertifiedThreshold | None, risk: Risk | None = None
) -> Mask:
    """What the threshold in force would flag; without a learned one, what was flagged.

    A threshold that follows each refit is judged by `risk`, since its own model saw these labels.
    """
    shown: Mask = traffic.flag == FLAGGED
    if gate is None:
        return shown
    if risk and risk.model and gate.ranking.model and gate.goal[0] is None:
        rank = risk.log_odds[: risk.own]
    else:
        rank = ranks(gate.ranking, traffic)
    flagged = np.where(np.isnan(rank), shown, rank > (math.inf if gate.cut is None else gate.cut))
    return flagged | learned_flag.keeps_fixed_flag(traffic, gate.rests_on)


def unflagged_now(
    traffic: Traffic, gate: CertifiedThreshold | None, risk: Risk | None = None
) -> Mask:
    if traffic.evidence_is_selective:  # The audit's own flags would flatter those of the rest.
        traffic, risk = traffic.before_evidence, None
    judged: Mask = traffic.judged if gate else traffic.flag != UNJUDGED
    return judged & ~flagged_now(traffic, gate, risk)


def _without_target(
    state: ThresholdState, gate: CertifiedThreshold | None, flag: FlagRules, risk: Risk | None
) -> ThresholdState:
    state = replace(state, state="learned" if gate else "fixed")
    if risk is None:
        return state
    contest = learned_flag.contest(risk, flag, gate is not None)
    reason = contest.reason
    if (contest.gate is None) != (gate is None):
        reason += "; the rule changes at the next refit, which a sidecar in the worker role runs"
    return replace(
        state, reason=reason, auroc_fixed=contest.auroc_fixed, auroc_risk=contest.auroc_risk
    )


def _renewed(
    progress: CertificationState, traffic: Traffic, target: float, now: float, period: float
) -> CertificationState:
    """Start again when answers since the certificate refute it, or when the period ends."""
    if progress.gate and progress.certified_at is not None:
        later = traffic.where(traffic.time > progress.certified_at)
        seen = error_rate(
            later, weigh_by_lead(later), unflagged_now(later, progress.gate), _REFUTED
        )
        if seen.low is not None and seen.low > target:
            return CertificationState(
                goal=progress.goal, period_start=now, since=progress.certified_at
            )
    if now - progress.period_start > period:
        return CertificationState(goal=progress.goal, period_start=now)
    return progress


def _since_withdrawal(traffic: Traffic, progress: CertificationState) -> Traffic:
    return traffic if progress.since is None else traffic.where(traffic.time > progress.since)


def _look(
    progress: CertificationState, traffic: Traffic, flag: FlagRules, target: float, now: float
) -> CertificationState:
    """Take a look if one is due. It also spends the shares of looks that were skipped."""
    traffic = _since_withdrawal(traffic, progress)
    if schedule.looks_due(certificate.split_labels(traffic).size, target) <= progress.looks:
        return progress
    traffic = trusted(traffic)
    split = certificate.split_labels(traffic)
    due = schedule.looks_due(split.size, target)
    if due <= progress.looks:
        return progress
    trial = certificate.prepare(traffic, split, target, flag.thresholds.active)
    level = (1 - flag.confidence) * (schedule.spent(due) - schedule.spent(progress.looks))
    hopeful = _hopeful_look(trial, split.size, due, target, flag.confidence)
    progress = replace(progress, looks=due, hopeful_look=hopeful)
    cut = trial.certify(target, level)
    if cut is None or not _flags_less(
        gate := _gate(trial.ranking, cut, flag), progress.gate, traffic
    ):
        return progress
    return replace(progress, gate=gate, certified_at=now)


def _hopeful_look(
    trial: certificate.Trial, size: int, done: int, target: float, confidence: float
) -> int | None:
    for look in range(done + 1, done + 1 + _FURTHEST_LOOK):
        level = (1 - confidence) * (schedule.spent(look) - schedule.spent(look - 1))
        if trial.p_values(target, schedule.labels_at(look, target) / size)[trial.start] <= level:
            return look
    return None


def _waiting(progress: CertificationState, needed: int) -> str:
    if not needed:
        return "the next test is due, and a sidecar in the worker role runs it"
    wanted = f"{needed:,} more labels on audit answers"
    if progress.hopeful_look is None:
        reason = (
            "even the least doubtful answers miss the target so far: raise the target or add "
            f"scores. The next test comes after {wanted}"
        )
    else:
        roughly = "about" if progress.looks else "at least"
        reason = f"needs {roughly} {wanted}; the fixed thresholds apply until then"
    if progress.since is None:
        return reason
    return f"later labels refuted the last threshold, so it was withdrawn; {reason}"


def _flags_less(new: CertifiedThreshold, old: CertifiedThreshold | None, traffic: Traffic) -> bool:
    """All certificates of a period hold together, so the cheapest may be kept."""
    if old is None:
        return True
    return traffic.share(flagged_now(traffic, new)) <= traffic.share(flagged_now(traffic, old))


def _flag_rate_gate(
    traffic: Traffic, risk: Risk | None, flag: FlagRules, target: float
) -> CertifiedThreshold | None:
    # Answers that no model covers would be flagged by the fixed rules, past the target.
    if risk and risk.model and not (np.isnan(risk.values) & (traffic.flag == FLAGGED)).any():
        ranking = Ranking(model=risk.model)
        own = np.arange(len(risk.traffic)) < risk.own
        sample = risk.log_odds[learned_flag.like_future_answers(risk, own)]
    else:
        ranking = certificate.label_free_ranking(traffic, flag.thresholds.active)
        rows = traffic.uniform
        if ranking.by_doubt:  # Answers from before there was a doubt are not like those to come.
            rows = rows & (traffic.has([DOUBT_FEATURE]) | ~traffic.judged)
        sample = ranks(ranking, traffic)[rows]
    cut = certificate.flag_rate_cut(sample, target, flag.confidence)
    return None if cut is None else _gate(ranking, cut, flag)


def _gate(ranking: Ranking, cut: float, flag: FlagRules) -> CertifiedThreshold:
    return CertifiedThreshold(ranking, None if math.isinf(cut) else cut, flag.goal)
