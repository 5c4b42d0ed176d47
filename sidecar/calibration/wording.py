"""A report in plain words, for a terminal. Names from traces are shown as text, never as markup."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sidecar.calibration.results import (
    Comparison,
    Drift,
    Estimate,
    GroupReport,
    Probability,
    Report,
    ResamplingWorth,
    ScoreFigures,
    ThresholdState,
)

_SHOWN_REVIEW_RATES = (0.05, 0.1, 0.2, 0.5)
_WORTH = {
    "earned": "Resampling earned its tokens",
    "not earned": "Resampling did not earn its tokens",
    "unclear": "It is too early to tell whether resampling earns its tokens",
}


def render(report: Report) -> RenderableType:
    if not report.groups:
        return Text(f"Uncalibrated: no answers since {report.since:%Y-%m-%d}. Send some first.")
    parts = [part for group in report.groups for part in _group(group)]
    parts += [_comparison(comparison, report) for comparison in report.comparisons]
    if report.groups_left_out:
        parts.append(Text(f"{report.groups_left_out} more groups: name a service or a model."))
    return Group(*parts)


def percent(figure: Estimate, sign: str = "") -> str:
    """Such as "7.3% (3.9% to 12.1%)", or the reason that there is no estimate."""
    if figure.estimate is None:
        return f"unknown ({figure.reason})"
    return f"{figure.estimate:{sign}.1%} ({figure.low:{sign}.1%} to {figure.high:{sign}.1%})"


def predicts_errors(score: ScoreFigures) -> str:
    """`yes`, `reversed` (doubtful answers are right more often) or `unclear`."""
    low, high = score.auroc_interval or (0, 1)
    return "yes" if low > 0.5 else "reversed" if high < 0.5 else "unclear"


def headline(group: GroupReport) -> str:
    judged = [score for score in group.scores if score.auroc_interval]
    if not judged:
        return "Uncalibrated: judging a score takes labels on both right and wrong answers."
    best = max(judged, key=lambda score: score.auroc_interval or (0, 0))
    if predicts_errors(best) != "yes":
        return "No score is yet shown to predict errors."
    return (
        f"{best.score} predicts errors best: reviewing the most doubtful 20% of answers finds "
        f"{_caught(best)[0.2]:.0%} of the errors."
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
        return f"The fixed thresholds flag {threshold.flag_rate:.1%} of answers."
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
        return f"Whether resampling earns its tokens is unknown ({worth.reason})."
    return (
        f"{_WORTH[worth.verdict]}: AUROC goes from {worth.auroc_free:.2f} to "
        f"{worth.auroc_resampled:.2f} (gain {worth.gain.low:+.2f} to {worth.gain.high:+.2f}){cost}."
    )


def drift_sentences(drift: Drift) -> list[str]:
    sentences = [
        f"{score.score} has drifted in the newest answers (KS distance {score.distance:.2f})"
        for score in drift.scores
        if score.drifted
    ]
    if drift.calibration_drifted:
        gap = percent(drift.calibration, "+")
        sentences.append(f"the recent error rate differs from what p_correct foresaw by {gap}")
    return sentences


def _group(group: GroupReport) -> Iterator[RenderableType]:
    yield Text(_printable(f"{group.service} / {group.model or 'unknown model'}"), style="bold")
    labels = group.n_correct + group.n_incorrect
    yield Text(
        f"{group.answers:,} answers, {labels:,} labelled ({group.n_incorrect:,} wrong). "
        f"Error rate: {percent(group.error_rate)}."
    )
    yield Text(headline(group))
    # A score that never varies has a KS of 0, and nothing to show.
    if judged := [score for score in group.scores if score.ks_statistic]:
        yield _score_table(judged)
        yield Text(probability_sentence(group.probability))
    if group.unflagged_error_rate.estimate is not None:
        yield Text(f"Wrong among unflagged answers: {percent(group.unflagged_error_rate)}.")
    yield Text(threshold_sentence(group.threshold))
    if group.resampling.verdict or group.resampling.tokens:
        yield Text(resampling_sentence(group.resampling))
    for warning in (*group.warnings, *drift_sentences(group.drift)):
        yield Text(f"Warning: {warning}.", style="yellow")
    yield Text()


def _score_table(scores: list[ScoreFigures]) -> Table:
    rates = "/".join(f"{100 * rate:.0f}" for rate in _SHOWN_REVIEW_RATES)
    table = _table("score", "predicts", "AUROC (95%)", "KS", "KS p", f"% caught at\n{rates}%")
    for score in scores:
        name = score.score
        if sum(other.score == name for other in scores) > 1:
            name += f" ({score.method})"
        low, high = score.auroc_interval or (0, 1)
        table.add_row(
            Text(name + (", audit only" if score.basis == "audit" else "")),
            predicts_errors(score),
            f"{score.auroc:.2f} ({low:.2f}-{high:.2f})",
            f"{score.ks_statistic:.3f}",
            f"{score.ks_pvalue:.2g}",
            "/".join(f"{100 * _caught(score)[rate]:.0f}" for rate in _SHOWN_REVIEW_RATES),
        )
    return table


def _comparison(comparison: Comparison, report: Report) -> Table:
    groups = {(group.service, group.model): group for group in report.groups}
    pair = [groups[key] for key in zip(comparison.services, comparison.models, strict=True)]
    services = " and ".join(dict.fromkeys(comparison.services))
    table = _table(services, *comparison.models, "second minus first")

    def add(name: str, figures: list[Estimate], difference: Estimate) -> None:
        cells = [*map(percent, figures), percent(difference, "+")]
        table.add_row(name, *map(Text, cells))

    table.add_row("labels", *(f"{group.n_correct + group.n_incorrect:,}" for group in pair))
    add("error rate", [group.error_rate for group in pair], comparison.error_rate_difference)
    shares = [group.true_label_share for group in pair]
    if any(share.estimate is not None for share in shares):
        add("true label's share of votes", shares, comparison.true_label_share_difference)
    else:
        table.caption = Text(f"For the true label's share of the votes, {shares[0].reason}.")
    first, second = ({(s.score, s.method): s for s in group.scores} for group in pair)
    for key in (key for key in first if key in second):
        both = (first[key], second[key])
        table.add_row(f"mean {key[0]}", *(_decimal(score.mean) for score in both))
        table.add_row("  its AUROC", *(_decimal(score.auroc) for score in both))
    return table


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(Text(_printable(header)), overflow="fold")
    return table


def _caught(score: ScoreFigures) -> dict[float, float]:
    return {point.review_rate: point.caught for point in score.catch_curve}


def _decimal(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2f}"


def _plain(share: float | None) -> str:
    return f"{100 * (share or 0):g}%"


def _printable(text: str) -> str:
    """A traced name must not carry escape sequences to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)
