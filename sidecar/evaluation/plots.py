"""The results, as SVG files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sidecar.calibration.features import RISK
from sidecar.calibration.separation import Labelled, catch_curve
from sidecar.domain.scores import SCORE_NAMES
from sidecar.evaluation.analysis import Analysis
from sidecar.evaluation.results import Result
from sidecar.evaluation.tables import titled
from sidecar.web.pages.charts import Axis, Line, axis, share_axis

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class _Curves:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]  # `kind` is the name in the legend.


def plots_of(analysis: Analysis, result: Result) -> Iterator[tuple[str, str]]:
    """The name and the text of each plot that the run can support."""
    if result.best_score is None:
        return
    yield "auroc.svg", auroc_plot([result])
    yield "caught.svg", _render(_caught(analysis, result))
    if "served" in result.ensemble and result.ensemble["served"].pvalue is not None:
        yield "certainty.svg", _render(_certainty(analysis, result))


def auroc_plot(results: Sequence[Result]) -> str:
    """A panel for each task, with a row for each score."""
    names = (*SCORE_NAMES, "tool_confidence", RISK)
    figures = {name: [each.scores[name].auroc for each in results] for name in names}
    rows = {titled(n): row for n, row in figures.items() if any(f.value is not None for f in row)}
    lows = [each.low for row in rows.values() for each in row if each.low is not None]
    scale = axis("AUROC, with its 95% interval", min([0.5, *lows]), 1, lambda at: f"{at:.1f}")
    titles = [f"{each.task}: {each.errors} wrong of {each.n}" for each in results]
    return _templates.get_template("auroc.svg").render(titles=titles, rows=rows, x=scale)


def _caught(analysis: Analysis, result: Result) -> _Curves:
    lines = []
    for name in dict.fromkeys((RISK, result.best_score, "sta_s", "semantic_entropy")):
        if name and result.scores[name].auroc.value is not None:
            doubt = analysis.columns[name].doubt
            known = ~np.isnan(doubt)
            curve = catch_curve(Labelled(doubt[known], analysis.wrong[known], np.ones(known.sum())))
            points = [(point.review_rate, point.caught) for point in curve]
            lines.append(Line(titled(name), [(0, 0), *points]))
    return _Curves(
        f"{result.task}: errors caught by reviewing the most doubtful first",
        share_axis("Share of answers reviewed"),
        share_axis("Share of errors caught"),
        [*lines, Line("at random", [(0, 0), (1, 1)])],
    )


def _certainty(analysis: Analysis, result: Result) -> _Curves:
    certainty = -analysis.columns["ensemble_certainty"].doubt
    lines = []
    for kind, rows in (("right", ~analysis.wrong), ("wrong", analysis.wrong)):
        values, counts = np.unique(certainty[rows & ~np.isnan(certainty)], return_counts=True)
        points = [(0.0, 0.0)]
        for value, share in zip(values, counts.cumsum() / counts.sum(), strict=True):
            points += [(value, points[-1][1]), (value, share)]
        lines.append(Line(f"{kind} answers ({counts.sum()})", [*points, (1, 1)]))
    return _Curves(
        f"{result.task}: KS {result.ensemble['served'].ks.value:.3f} is the widest gap",
        share_axis("Ensemble certainty"),
        share_axis("Share of answers at or below it"),
        lines,
    )


def _render(curves: _Curves) -> str:
    return _templates.get_template("curves.svg").render(plot=curves)
