"""A report's figures as plain sentences, for the terminal and the pages."""

from collections.abc import Sequence

from sidecar.calibration.features import DOUBT, RISK
from sidecar.calibration.results import (
    Drift,
    Estimate,
    GroupReport,
    JudgeAgreement,
    MethodWorth,
    Probability,
    ResamplingWorth,
    ScoreFigures,
    ThresholdState,
)
from sidecar.domain.scores import MEASURES

_SCORES_SHOWN = 10
_DRIFTS_SHOWN = 3
METHOD_NAMES = {
    "judge": "The judge",
    "steps": "Step certainty",
    "samples": "Samples",
    "votes": "The ensemble",
}
_EARNS = {
    "earned": "It earns its tokens",
    "not earned": 'It does not earn its tokens, so under "needed" only the audit sample gets it',
    "unclear": "It is too early to tell whether it earns its tokens",
}
_WORTH = {
    "earned": "Resampling was worth its tokens",
    "not earned": "Resampling was not worth its tokens",
    "unclear": "It is too early to tell whether resampling is worth its tokens",
}


def percent(figure: Estimate, sign: str = "") -> str:
    """Such as "7.3% (3.9% to 12.1%)", or the reason that there is no estimate."""
    if figure.estimate is None:
        return f"unknown ({figure.reason})"
    return f"{figure.estimate:{sign}.1%} ({figure.low:{sign}.1%} to {figure.high:{sign}.1%})"


def predicts_errors(score: ScoreFigures) -> str:
    """`yes`, `reversed` (doubtful answers are right more often) or `unclear`."""
    low, high = score.auroc_interval or (0, 1)
    return "yes" if low > 0.5 else "reversed" if high < 0.5 else "unclear"


def shortlist(scores: Sequence[ScoreFigures]) -> tuple[list[ScoreFigures], list[ScoreFigures]]:
    """The scores worth a first look, best first, and the others.

    The risk, the doubt and the papers' scores are always among the first, if they ever vary.
    """

    def sureness(score: ScoreFigures) -> tuple[bool, float]:
        low, high = score.auroc_interval or (0, 1)
        return score.score not in (RISK, DOUBT, *MEASURES), -max(low - 0.5, 0.5 - high)

    # A score that never varies has a KS of 0, and nothing to show.
    varying = sorted((score for score in scores if score.ks_statistic), key=sureness)
    always = sum(not sureness(score)[0] for score in varying)
    shown = varying[: max(_SCORES_SHOWN, always + 3)]
    ranked = sorted(scores, key=lambda score: -(score.auroc or 0))
    return [s for s in ranked if s in shown], [s for s in ranked if s not in shown]


def headline(group: GroupReport) -> str:
    judged = [score for score in group.scores if score.auroc_interval]
    if not judged:
        return "Uncalibrated: judging a score takes labels on both right and wrong answers."
    best = max(judged, key=lambda score: score.auroc_interval or (0, 0))
    if predicts_errors(best) != "yes":
        return "No score is yet shown to predict errors."
    return (
        f"{best.score} predicts errors best: reviewing the most doubtful 20% of answers finds "
        f"{caught(best)[0.2]:.0%} of the errors."
    )


def probability_sentence(probability: Probability) -> str:
    if probability.reason:
        return f"p_correct is {probability.reason}."
    return (
        f"p_correct rests mostly on {probability.scores[0]}. On held-out labels it is off by "
        f"{probability.calibration_error:.1%} on average, and its Brier score is "
        f"{probability.brier:.3f} ({probability.brier_without_scores:.3f} with no scores)."
    )


def threshold_sentence(threshold: ThresholdState) -> str:
    if threshold.state == "fixed":
        why = f" They stay in force: {threshold.reason}." if threshold.reason else ""
        return f"The fixed thresholds flag {threshold.flag_rate:.1%} of answers.{why}"
    if threshold.state == "learned":
        return (
            f"The learned risk flags {threshold.flag_rate:.1%} of answers, within the fixed "
            f"thresholds' rate: {threshold.reason}."
        )
    if threshold.target_error_rate is None:
        promise = f"at most {_plain(threshold.target_flag_rate)} of answers are flagged"
    else:
        promise = f"at most {_plain(threshold.target_error_rate)} of unflagged answers are wrong"
    if threshold.state == "waiting":
        return f"It is not yet certified that {promise}: {threshold.reason}."
    return (
        f"Certified with {_plain(threshold.confidence)} confidence: {promise}. "
        f"The threshold flags {threshold.flag_rate:.1%} of answers."
    )


def resampling_sentence(worth: ResamplingWorth) -> str:
    cost = f", for {worth.tokens_per_answer:,.0f} tokens an answer" if worth.tokens else ""
    if worth.verdict is None:
        return f"Whether resampling is worth its tokens is unknown ({worth.reason})."
    return (
        f"{_WORTH[worth.verdict]}: AUROC goes from {worth.auroc_free:.2f} to "
        f"{worth.auroc_resampled:.2f} (gain {worth.gain.low:+.2f} to {worth.gain.high:+.2f}){cost}."
    )


def method_sentence(worth: MethodWorth) -> str:
    """What follows the method's name in `METHOD_NAMES`."""
    spent = f"{worth.tokens:,} tokens on {worth.answers:,} answer{'s' * (worth.answers != 1)}"
    flags = f"{worth.flags_added:,} flag{'s' * (worth.flags_added != 1)}"
    sentences = [f"It spent {spent}, and added {flags}."]
    if (each := worth.tokens_per_error).estimate is not None:
        cost = f"{each.estimate:,.0f} tokens each ({each.low:,.0f} to {each.high:,.0f})"
        sentences.append(f"It caught about {worth.errors_caught.estimate:,.0f} errors, at {cost}.")
    elif worth.flags_added:
        sentences.append(f"The cost of an error caught is unknown ({each.reason}).")
    if worth.verdict is None:
        sentences.append(f"Whether it earns its tokens is unknown ({worth.reason}).")
    else:
        sentences.append(
            f"{_EARNS[worth.verdict]}: AUROC goes from {worth.auroc_free:.2f} to "
            f"{worth.auroc_resampled:.2f} (gain {worth.gain.low:+.2f} to {worth.gain.high:+.2f})."
        )
    return " ".join(sentences)


def agreement_sentence(judge: JudgeAgreement) -> str:
    if judge.overall.estimate is None:
        return f"How often the judge agrees with the labels is {percent(judge.overall)}."
    return (
        f"The judge agrees with {percent(judge.overall)} of {judge.labels:,} labels: "
        f"{percent(judge.on_wrong)} on wrong answers, and {percent(judge.on_right)} on right ones."
    )


def drift_sentences(drift: Drift) -> list[str]:
    moved = sorted((s for s in drift.scores if s.drifted), key=lambda score: -score.distance)
    sentences = [
        f"{score.score} has drifted in the newest answers (KS distance {score.distance:.2f})"
        for score in moved[:_DRIFTS_SHOWN]
    ]
    if others := moved[_DRIFTS_SHOWN:]:
        sentences.append(f"others have drifted less: {', '.join(each.score for each in others)}")
    if drift.calibration_drifted:
        gap = percent(drift.calibration, "+")
        sentences.append(f"the recent error rate differs from what p_correct predicted by {gap}")
    return sentences


def caught(score: ScoreFigures) -> dict[float, float]:
    return {point.review_rate: point.caught for point in score.catch_curve}


def _plain(share: float | None) -> str:
    return f"{100 * (share or 0):g}%"
