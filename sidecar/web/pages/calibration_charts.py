"""The three charts of one score."""

from collections.abc import Sequence
from itertools import pairwise

from sidecar.calibration.features import RISK
from sidecar.calibration.results import CatchPoint, Histogram, ScoreFigures
from sidecar.web.pages import words
from sidecar.web.pages.charts import Axis, Chart, Column, Dot, Line, axis, share_axis
from sidecar.web.pages.formats import percent

_QUOTED_REVIEW_RATE = 0.2


def charts_of(figures: ScoreFigures) -> list[Chart]:
    """Those that its labels can support."""
    if figures.histogram is None:
        return []
    edges = figures.histogram.edges
    scale = _scale(figures, edges[0], edges[-1])
    charts = [_distributions(figures, figures.histogram, scale)]
    if figures.reliability:
        charts.append(_reliability(figures, scale))
    if figures.catch_curve:
        charts.append(_errors_caught(figures.catch_curve))
    return charts


def _scale(figures: ScoreFigures, low: float, high: float) -> Axis:
    title = words.score(figures.score)
    if figures.direction:
        title += f" ({figures.direction}er is more doubtful)"
    return axis(title, low, high, lambda value: f"{value:.4g}")


def _distributions(figures: ScoreFigures, histogram: Histogram, scale: Axis) -> Chart:
    bins = list(pairwise(histogram.edges))
    kinds = {"correct": histogram.correct, "incorrect": histogram.incorrect}
    known = {kind: shares for kind, shares in kinds.items() if shares}
    columns = [
        Column(kind, left, right, share, f"{percent(share)} of {kind} answers")
        for kind, shares in known.items()
        for (left, right), share in zip(bins, shares, strict=True)
        if share
    ]
    middles = (
        f"{kind} answers score about {_mean(bins, shares):.1f}" for kind, shares in known.items()
    )
    return Chart(
        title="Correct and incorrect answers",
        summary=f"On average, {' and '.join(middles)}. The less they overlap, the better.",
        x=scale,
        y=share_axis("Share of each kind", max(column.height for column in columns)),
        legend=[
            ("correct", f"Correct ({figures.n_correct:,})"),
            ("incorrect", f"Incorrect ({figures.n_incorrect:,})"),
        ],
        columns=columns,
        headers=["Score", *(kind.capitalize() for kind in known)],
        rows=[
            [f"{left:.2f} to {right:.2f}", *(percent(shares[index]) for shares in known.values())]
            for index, (left, right) in enumerate(bins)
        ],
    )


def _mean(bins: Sequence[tuple[float, float]], shares: Sequence[float]) -> float:
    return sum(
        (left + right) / 2 * share for (left, right), share in zip(bins, shares, strict=True)
    )


def _reliability(figures: ScoreFigures, scale: Axis) -> Chart:
    score, bins = figures.score, figures.reliability
    calm, doubtful = (bins[-1], bins[0]) if figures.direction == "low" else (bins[0], bins[-1])
    summary = (
        f"{percent(calm.error_rate)} of the least doubtful answers were wrong, "
        f"and {percent(doubtful.error_rate)} of the most doubtful."
    )
    lines = [Line("found", [(each.score, each.error_rate) for each in bins])]
    legend = [("found", "Wrong, with its 95% interval")]
    if score == RISK:
        lines.insert(0, Line("guide", [(0, 0), (1, 1)]))
        legend.append(("guide", "As foreseen"))
    return Chart(
        title="Reliability",
        summary=summary if len(bins) > 1 else "With more labels, this splits into ranges of score.",
        x=scale,
        y=share_axis("Share wrong", 1.0 if score == RISK else max(each.high for each in bins)),
        legend=legend,
        lines=lines,
        dots=[
            Dot(
                each.score,
                each.error_rate,
                each.low,
                each.high,
                f"{percent(each.error_rate)} wrong",
            )
            for each in bins
        ],
        headers=["Score", "Labels", "Wrong", "95% interval"],
        rows=[
            [
                f"{each.score:.2f}",
                f"{each.labels:,}",
                percent(each.error_rate),
                f"{percent(each.low)} to {percent(each.high)}",
            ]
            for each in bins
        ],
    )


def _errors_caught(curve: Sequence[CatchPoint]) -> Chart:
    quoted = min(curve, key=lambda point: abs(point.review_rate - _QUOTED_REVIEW_RATE))
    points = [(point.review_rate, point.caught) for point in curve]
    return Chart(
        title="Errors caught by reviewing",
        summary=(
            f"Reviewing the most doubtful {percent(quoted.review_rate)} of answers "
            f"catches {percent(quoted.caught)} of the errors."
        ),
        x=share_axis("Share of answers reviewed"),
        y=share_axis("Share of errors caught"),
        legend=[("found", "Most doubtful first"), ("guide", "At random")],
        lines=[Line("guide", [(0, 0), (1, 1)]), Line("found", [(0, 0), *points])],
        headers=["Reviewed", "Errors caught"],
        rows=[[percent(rate), percent(caught)] for rate, caught in points],
    )
