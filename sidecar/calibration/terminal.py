"""A report for a terminal. Names from traces are shown as text, never as markup."""

from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sidecar.calibration.features import DOUBT, is_own
from sidecar.calibration.results import Comparison, Estimate, GroupReport, Report, ScoreFigures
from sidecar.calibration.wording import (
    METHOD_NAMES,
    agreement_sentence,
    caught,
    drift_sentences,
    headline,
    method_sentence,
    percent,
    predicts_errors,
    probability_sentence,
    resampling_sentence,
    shortlist,
    threshold_sentence,
)
from sidecar.domain.scores import MEASURES

_SHOWN_REVIEW_RATES = (0.05, 0.1, 0.2, 0.5)


def render(report: Report) -> RenderableType:
    if not report.groups:
        return Text(
            f"Uncalibrated: no answers since {report.since:%Y-%m-%d}. Send some first, or widen "
            "calibration.window to take in older ones."
        )
    parts = [part for group in report.groups for part in _group(group)]
    parts += [_comparison(comparison, report) for comparison in report.comparisons]
    if report.groups_left_out:
        parts.append(Text(f"{report.groups_left_out} more groups: name a service or a model."))
    return Group(*parts)


def _group(group: GroupReport) -> Iterator[RenderableType]:
    yield Text(_printable(f"{group.service} / {group.model or 'unknown model'}"), style="bold")
    labels = group.n_correct + group.n_incorrect
    yield Text(
        f"{group.answers:,} answers, {labels:,} labelled ({group.n_incorrect:,} wrong). "
        f"Error rate: {percent(group.error_rate)}."
    )
    yield Text(headline(group))
    shown, others = shortlist(group.scores)
    if shown:
        yield _score_table(shown)
        if weaker := sum(bool(score.ks_statistic) for score in others):
            yield Text(f"Weaker signals left out: {weaker}. --json has them all.")
    if shown or group.probability.borrowed_labels:
        yield Text(_printable(probability_sentence(group.probability)))
    if group.unflagged_error_rate.estimate is not None:
        yield Text(f"Wrong among unflagged answers: {percent(group.unflagged_error_rate)}.")
    yield Text(threshold_sentence(group.threshold))
    if group.resampling.verdict or group.resampling.tokens:
        yield Text(resampling_sentence(group.resampling))
    for worth in group.methods:
        yield Text(f"{METHOD_NAMES[worth.method]}: {method_sentence(worth)}")
    if group.judge:
        yield Text(agreement_sentence(group.judge))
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
        if is_own(score.score):
            name += f" ({score.direction} is doubtful)"
        low, high = score.auroc_interval or (0, 1)
        table.add_row(
            Text(name + (", audit only" if score.basis == "audit" else "")),
            predicts_errors(score),
            f"{score.auroc:.2f} ({low:.2f}-{high:.2f})",
            f"{score.ks_statistic:.3f}",
            f"{score.ks_pvalue:.2g}",
            "/".join(f"{100 * caught(score)[rate]:.0f}" for rate in _SHOWN_REVIEW_RATES),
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
    shown = {score.score for group in pair for score in shortlist(group.scores)[0]}
    for key in (key for key in first if key in second and key[0] in (*shown, DOUBT, *MEASURES)):
        both = (first[key], second[key])
        table.add_row(f"mean {key[0]}", *(_decimal(score.mean) for score in both))
        table.add_row("  its AUROC", *(_decimal(score.auroc) for score in both))
    return table


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(Text(_printable(header)), overflow="fold")
    return table


def _decimal(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2f}"


def _printable(text: str) -> str:
    """A traced name must not carry escape sequences to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)
