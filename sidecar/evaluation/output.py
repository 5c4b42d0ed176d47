"""Writes a run's results and plots, and gives the short form that `--json` prints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sidecar.calibration.features import RISK
from sidecar.calibration.separation import Labelled, catch_curve
from sidecar.domain.scores import SCORE_NAMES
from sidecar.evaluation.analysis import Analysis
from sidecar.evaluation.results import Means, Result
from sidecar.evaluation.tables import titled
from sidecar.web.pages.charts import Axis, Line, axis, share_axis

_MARGINAL = "marginal_entropy"
_PLOTS = ("auroc.svg", "caught.svg", "certainty.svg")
_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def short_json(result: Result) -> str:
    aurocs = {name: result.scores[name].auroc for name in (*SCORE_NAMES, RISK)}
    short = {"task": result.task, "n": result.n, "errors": result.errors, "auroc": aurocs}
    return msgspec.json.encode(short).decode()


def write_result(analysis: Analysis, result: Result, output: Path) -> Path:
    folder = output / (result.task if result.split == "report" else f"{result.task}-{result.split}")
    folder.mkdir(exist_ok=True)
    write_json(folder / "results.json", result)
    (folder / "answers.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(_answers(analysis)))
    for name in _PLOTS:  # An earlier run may have had one that this one has not.
        (folder / name).unlink(missing_ok=True)
    for name, text in plots_of(analysis, result):
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def write_means(means: Means, results: Sequence[Result], output: Path) -> None:
    write_json(output / "means.json", means)
    (output / "auroc.svg").write_text(auroc_plot(results), encoding="utf-8")


def write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _answers(analysis: Analysis) -> Iterator[dict[str, Any]]:
    always = analysis.run.arms["always"]
    scores = always.columns | {_MARGINAL: analysis.run.arms["marginal"].columns[_MARGINAL]}
    for row, (graded, scored) in enumerate(zip(analysis.run.graded, always.answers, strict=True)):
        yield {
            "question": graded.question,
            "answer": graded.answer,
            "truth": graded.truth,
            "correct": graded.correct,
            "checks": graded.checks,
            "scores": {name: float(values[row]) for name, values in scores.items()},
            "flagged": scored.verdict.flagged,
            "tokens": scored.evidence.tokens,
        }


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
