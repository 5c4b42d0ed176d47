"""`sidecar evaluate`: how well the scores catch wrong answers, on public data or a team's own."""

import signal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import ConfigOption
from sidecar.cli.terminal import tell
from sidecar.domain.errors import SidecarError

if TYPE_CHECKING:
    from sidecar.config.settings import Settings
    from sidecar.evaluation.plan import Options


class TaskName(StrEnum):
    runs = "runs"
    iris = "iris"
    iris4 = "iris4"
    pima = "pima"
    boolq = "boolq"
    intents = "intents"


class SplitName(StrEnum):
    report = "report"
    tune = "tune"


def evaluate(
    tasks: Annotated[
        list[TaskName],
        typer.Argument(
            metavar="TASK...",
            help=(
                "`runs` scores the labelled runs in --data, with no model. The tasks that need a "
                "model are iris, iris4, pima, boolq and intents. Name several to get their means "
                "too."
            ),
        ),
    ],
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="A folder with the runs or the data sets. Data sets are otherwise downloaded.",
        ),
    ] = None,
    config: ConfigOption = None,
    model: Annotated[
        str | None,
        typer.Option(help="The model to run.", show_default="the backend's or the task's"),
    ] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = None,
    count: Annotated[
        int | None, typer.Option(min=1, help="The most questions to ask.", show_default="by task")
    ] = None,
    split: Annotated[
        SplitName,
        typer.Option(help="The part of the data to use. Try prompts and settings only on `tune`."),
    ] = SplitName.report,
    seed: Annotated[int, typer.Option(help="Fixes the questions, samples and folds.")] = 0,
    output: Annotated[
        Path,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="The folder for plots, results and saved model calls.",
        ),
    ] = Path("sidecar-evaluation"),
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON line for each task.")
    ] = False,
) -> None:
    """Measure how well the scores catch a real model's wrong answers."""
    from sidecar.config.load import load_settings
    from sidecar.evaluation.plan import Options

    if TaskName.runs in tasks:
        if data is None:
            raise typer.BadParameter("`runs` needs a folder of labelled runs", param_hint="--data")
        if len(set(tasks)) > 1 or model or device or count or split != SplitName.report:
            raise typer.BadParameter(
                "`runs` takes no other task, --model, --device, --count or --split"
            )
    options = Options(
        output=output,
        data=data,
        split=split.value,
        count=count,
        seed=seed,
        model=model,
        device=device,
    )
    # So that the temporary databases are removed on SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if data and TaskName.runs in tasks:
            _evaluate_runs(data, load_settings(config), options, json)
        else:
            _evaluate(list(dict.fromkeys(tasks)), load_settings(config), options, json)
    except KeyboardInterrupt:
        tell(
            "Stopped." if TaskName.runs in tasks else "Stopped. The same command goes on from here."
        )
        raise
    except OSError as error:
        raise SidecarError(f"cannot use {error.filename or output}: {error.strerror}") from None


def _evaluate(tasks: list[TaskName], settings: "Settings", options: "Options", json: bool) -> None:
    from rich.console import Console, Group

    from sidecar.cli.progress import ProgressBar
    from sidecar.evaluation import output, tables
    from sidecar.evaluation.analysis import Analysis, means
    from sidecar.evaluation.plan import TASKS
    from sidecar.evaluation.run import run_task

    console = Console(markup=False, highlight=False, emoji=False)
    analyses, results = [], []
    for name in tasks:
        with ProgressBar() as progress:
            analysis = Analysis(run_task(TASKS[name], settings, options, progress, tell))
        result = analysis.result()
        folder = output.write_result(analysis, result, options.output)
        if json:
            typer.echo(output.short_json(result))
        else:
            console.print(Group(*tables.show_result(result), ""))
        tell(f"Plots and every figure are in {folder}")
        analyses.append(analysis)
        results.append(result)
    if len(tasks) > 1:
        output.write_means(overall := means(analyses), results, options.output)
        if not json:
            console.print(Group(*tables.show_means(overall)))


def _evaluate_runs(data: Path, settings: "Settings", options: "Options", json: bool) -> None:
    import msgspec
    from rich.console import Console, Group

    from sidecar.cli.progress import ProgressBar
    from sidecar.evaluation.output import write_json
    from sidecar.evaluation.runs import report
    from sidecar.evaluation.runs.figures import SetFigures, means
    from sidecar.evaluation.runs.reading import files_in, read_runs
    from sidecar.evaluation.runs.scoring import score_runs

    sets = {name: read_runs(path, options.seed) for name, path in files_in(data).items()}
    folder, figures, results = options.output / "runs", [], []
    for name, runs in sets.items():
        tell(f"{name}: {len(runs):,} runs")
        with ProgressBar() as progress:
            scored = score_runs(runs, settings, options.seed, progress)
        figures.append(SetFigures(name, scored, options.seed))
        results.append(figures[-1].result())
        report.write_set(results[-1], scored, folder)
        if json:
            typer.echo(msgspec.json.encode(results[-1]).decode())
    write_json(folder / "means.json", overall := means(figures))
    if not json:
        console = Console(markup=False, highlight=False, emoji=False)
        console.print(Group(*report.show(results, overall)))
    tell(f"Every figure, and each run's doubt and findings, are in {folder}")
