"""Sends one set of runs and its labels through a sidecar's own intake and calibration."""

import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from sidecar.answers.context import Context
from sidecar.calibration.traffic import Floats
from sidecar.config.load import settings_from
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.evaluation.runs.reading import LabelledRun
from sidecar.ingest.intake import FeedbackMessage, accept_feedback
from sidecar.ingest.records import store_records
from sidecar.review.calibrator import Calibrator
from sidecar.store import answers, snapshots
from sidecar.store.schema import migrate

FOLDS = 5
FEW_LABELS = 100
LEARNED = ("few_labels", "all_labels")

_BATCH = 200
_SERVICE = "runs"
_MAX_REPEATS = 200
# The user's database, brokers, webhooks and model servers are left out.
_SECTIONS = {"flag", "tools", "calibration"}

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class ScoredRuns:
    runs: Sequence[LabelledRun]
    answers: Sequence[StoredAnswer]  # As they were before any label.
    doubts: dict[str, Floats]  # By what the sidecar had to go on. NaN where it gave none.
    folds: Sequence[int]
    learned_flags: Floats  # With all the labels of the other folds.


def score_runs(
    runs: Sequence[LabelledRun], given: Settings, seed: int, progress: Progress
) -> ScoredRuns:
    folds = _folds(runs, seed)
    with _sidecar(given) as context:
        scored = _send(context, runs, [_SERVICE] * len(runs), "Scoring", progress)
        learned, flags = _learn(context, runs, scored, folds, seed, progress)
    doubts = {"no_labels": _doubts(scored), **learned}
    services = _without_repeats(runs)
    if 1 < len(set(services)) <= _MAX_REPEATS:
        with _sidecar(given) as context:
            doubts["no_repeats"] = _doubts(_send(context, runs, services, "Apart", progress))
    return ScoredRuns(runs, scored, doubts, folds, flags)


@contextmanager
def _sidecar(given: Settings) -> Iterator[Context]:
    with tempfile.TemporaryDirectory(prefix="sidecar-runs-") as folder:
        chosen = given.model_dump(include=_SECTIONS, exclude_unset=True)
        context = Context(settings_from(chosen | {"database": f"sqlite:///{folder}/runs.db"}))
        try:
            migrate(context.database)
            yield context
        finally:
            context.database.close()


def _send(
    context: Context,
    runs: Sequence[LabelledRun],
    services: Sequence[str],
    stage: str,
    progress: Progress,
) -> list[StoredAnswer]:
    ids = [f"run-{number}" for number in range(len(runs))]
    for start in range(0, len(runs), _BATCH):
        numbers = range(start, min(start + _BATCH, len(runs)))
        records = [replace(runs[n].record, id=ids[n], service=services[n]) for n in numbers]
        with context.transaction() as tx:
            results = store_records(tx, records)
        for number, result in zip(numbers, results, strict=True):
            if not isinstance(result, str):
                raise InvalidInputError(f"the run {runs[number].name} was refused: {result}")
        progress(stage, numbers.stop, len(runs))
    with context.database.read() as connection:
        stored = {each.id: each for each in answers.newest(connection, (), len(runs))}
    return [stored[each] for each in ids]


def _folds(runs: Sequence[LabelledRun], seed: int) -> list[int]:
    tasks = sorted({run.task for run in runs})
    random.Random(seed).shuffle(tasks)
    fold_of = {task: place % FOLDS for place, task in enumerate(tasks)}
    return [fold_of[run.task] for run in runs]


def _learn(
    context: Context,
    runs: Sequence[LabelledRun],
    scored: Sequence[StoredAnswer],
    folds: Sequence[int],
    seed: int,
    progress: Progress,
) -> tuple[dict[str, Floats], Floats]:
    """Each run is judged by a fit to labels of other tasks: first a few of them, then all."""
    chance = random.Random(seed)
    doubts = {name: np.full(len(runs), np.nan) for name in LEARNED}
    flags = np.full(len(runs), np.nan)
    for fold in range(FOLDS):
        held = [n for n, each in enumerate(folds) if each == fold]
        others = [n for n, each in enumerate(folds) if each != fold]
        chance.shuffle(others)
        for name, new in (("few_labels", others[:FEW_LABELS]), ("all_labels", others[FEW_LABELS:])):
            _label(context, {scored[n].id: runs[n].correct for n in new})
            _refit(context)
            judged = [context.scorer.judged(scored[n]) for n in held]
            doubts[name][held] = _doubts(judged)
        flags[held] = np.array([each.verdict.flagged for each in judged], dtype=float)
        _label(context, dict.fromkeys(scored[n].id for n in others))
        _refit(context)
        progress("Learning", fold + 1, FOLDS)
    return doubts, flags


def _label(context: Context, labels: dict[str, bool | None]) -> None:
    """None withdraws a label."""
    items = [{"answer_id": answer_id, "correct": label} for answer_id, label in labels.items()]
    accept_feedback(context, [FeedbackMessage(items, context.clock())], "api")


def _refit(context: Context) -> None:
    group = (_SERVICE, "")
    with context.database.read() as connection:
        stamp = snapshots.stamps(connection).get(group)
    Calibrator(context).refit(group, stamp)
    context.calibrations.refresh()


def _without_repeats(runs: Sequence[LabelledRun]) -> list[str]:
    """A service for each run, such that none sees a task twice."""
    seen: Counter[str] = Counter()
    sessions: dict[object, str] = {}
    for number, run in enumerate(runs):
        if (session := run.record.session_id or number) not in sessions:
            seen[run.task] += 1
            sessions[session] = f"{_SERVICE}-{seen[run.task]}"
    return [sessions[run.record.session_id or number] for number, run in enumerate(runs)]


def _doubts(scored: Sequence[StoredAnswer]) -> Floats:
    return np.array([each.verdict.doubt for each in scored], dtype=float)
