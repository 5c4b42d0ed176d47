"""Writes and shows what an evaluation of runs found."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from rich.console import RenderableType
from rich.table import Table

from sidecar.evaluation.output import write_json
from sidecar.evaluation.results import Figure
from sidecar.evaluation.runs.figures import RANKINGS, RunsResult
from sidecar.evaluation.runs.scoring import FEW_LABELS, ScoredRuns
from sidecar.evaluation.tables import new_table, percent, written
from sidecar.signals.wording import worded

_TITLES = {
    "length": "length alone",
    "no_labels": "no labels",
    "no_repeats": "no task twice",
    "few_labels": f"{FEW_LABELS} labels",
    "all_labels": "all labels",
}
_LEGEND = (
    "AUROC is the chance that a wrong run gets more doubt than a right one. Brackets are 95% "
    "intervals over tasks. Labels always come from other tasks than the run's own."
)


def write_set(result: RunsResult, scored: ScoredRuns, output: Path) -> None:
    folder = output / result.task
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "results.json", result)
    rows = (
        {
            "id": run.name,
            "correct": run.correct,
            "fold": scored.folds[row],
            "doubt": {name: float(values[row]) for name, values in scored.doubts.items()},
            "flagged": answer.verdict.flagged,
            "signals": answer.assessment.signals,
            "findings": [worded(each) for each in answer.assessment.findings],
        }
        for row, (run, answer) in enumerate(zip(scored.runs, scored.answers, strict=True))
    )
    (folder / "answers.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))


def show(
    results: Sequence[RunsResult], means: dict[str, dict[str, Figure]]
) -> Iterator[RenderableType]:
    for result in results:
        tasks = f"({result.tasks:,} tasks)"
        yield f"{result.task}: {result.errors:,} of {result.n:,} runs are wrong {tasks}"
        table = _aurocs(result.auroc, result.auroc_within_model, result)
        yield from (table, "")
        if reason := result.auroc["no_labels"].reason:
            yield f"There is no AUROC: {reason}.\n"
    if len(results) > 1:
        yield f"Mean of the {len(results)} sets"
        yield from (_aurocs(means["auroc"], means["auroc_within_model"], None), "")
    yield _LEGEND


def _aurocs(
    overall: dict[str, Figure], within: dict[str, Figure], result: RunsResult | None
) -> Table:
    flags = ("flags right, wrong",) if result else ()
    table = new_table("doubt from", "AUROC", "within a model", *flags)
    for key in RANKINGS:
        cells = [_TITLES[key], written(overall[key]), written(within[key])]
        if result and (rates := result.flagged.get(key)):
            cells.append(f"{percent(rates.right.value)}, {percent(rates.wrong.value)}")
        if key != "no_repeats" or overall[key].value is not None:
            table.add_row(*cells)
    return table
