"""Writes a run's files, and gives the short form that `--json` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from sidecar.calibration.features import RISK
from sidecar.domain.scores import SCORE_NAMES
from sidecar.evaluation.analysis import Analysis
from sidecar.evaluation.plots import auroc_plot, plots_of
from sidecar.evaluation.results import Means, Result

_MARGINAL = "marginal_entropy"
_PLOTS = ("auroc.svg", "caught.svg", "certainty.svg")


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
