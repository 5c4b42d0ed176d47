"""Runs one task: the app answers, and sidecars with each policy score the same traces."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sidecar.config.settings import Settings
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.ids import draw
from sidecar.evaluation.asking import Graded, QuestionRunner
from sidecar.evaluation.backends import JournalledBackends
from sidecar.evaluation.data import DataFolder
from sidecar.evaluation.journal import Journal
from sidecar.evaluation.plan import ARMS, Options, Task, arm_settings, task_settings
from sidecar.evaluation.policy_run import PolicyRun, PolicyScores
from sidecar.evaluation.tasks.task import Question, QuestionSet, TaskResources
from sidecar.providers.backends import require_installed, require_torch

Progress = Callable[[str, int, int], None]

# These call the model most. They follow the app batch by batch, while its prompts are cached.
_LEADING = ("always", "marginal", "sampled")


@dataclass(frozen=True)
class TaskRun:
    task: str
    options: Options
    settings: Settings  # Of "always".
    labels: Sequence[str]
    graded: Sequence[Graded]
    arms: dict[str, PolicyScores]


def run_task(
    task: Task, given: Settings, options: Options, progress: Progress, tell: Callable[[str], None]
) -> TaskRun:
    shared = task_settings(task, given, options)
    settings = arm_settings(shared, "always")
    if task.embeds or not given.backends:
        require_torch(f"the task {task.name}")
    require_installed(settings)
    options.output.mkdir(parents=True, exist_ok=True)
    journal = Journal(options.output / "calls.jsonl")
    data = DataFolder(options.data or options.output / "data", options.data is None, tell)
    question_set = task.prepare(
        TaskResources(data, journal, options.device or "auto", progress), options.split
    )
    questions = _choose(question_set, options.count or task.questions, options)
    backends = JournalledBackends(settings, journal)
    runner = QuestionRunner(
        task.name, question_set.labels, backends.model(settings.backends[0], ""), options.seed
    )
    with TemporaryDirectory(prefix="sidecar-evaluation-") as folder, ExitStack() as cleanup:
        cleanup.callback(runner.close)
        arms = _open_arms(shared, Path(folder), backends, cleanup)
        leading = list(dict.fromkeys(arms[name] for name in _LEADING))
        following = [arm for arm in dict.fromkeys(arms.values()) if arm not in leading]
        graded: list[Graded] = []
        while batch := questions[len(graded) : len(graded) + settings.resample.batch]:
            progress(f"Answering and resampling {task.name}", len(graded), len(questions))
            graded += runner.ask(batch)
            for arm in leading:
                arm.score(graded[-len(batch) :])
        for done, arm in enumerate(following):
            progress("Running the other policies", done, len(following))
            arm.score(graded)
        measured = {arm: arm.measure(graded) for arm in leading + following}
    by_name = {name: measured[arm] for name, arm in arms.items()}
    return TaskRun(task.name, options, settings, question_set.labels, graded, by_name)


def _choose(question_set: QuestionSet, count: int, options: Options) -> list[Question]:
    """In an order that the seed fixes, so that a longer run goes on from a shorter one."""
    distinct = {question.key: question for question in question_set.questions}
    if not distinct:
        raise InvalidInputError(f"the data holds no question for the {options.split} split")
    keys = sorted(distinct, key=lambda key: draw(f"order {options.seed}", key))
    return [distinct[key] for key in keys[:count]]


def _open_arms(
    shared: dict[str, Any], folder: Path, backends: JournalledBackends, cleanup: ExitStack
) -> dict[str, PolicyRun]:
    """Names whose settings are the same share one sidecar."""
    distinct: dict[str, PolicyRun] = {}
    arms = {}
    for name in ARMS:
        settings = arm_settings(shared, name, database=f"sqlite:///{folder / name}.db")
        key = settings.resample.model_dump_json()
        if key not in distinct:
            distinct[key] = cleanup.enter_context(closing(PolicyRun(settings, backends)))
        arms[name] = distinct[key]
    return arms
