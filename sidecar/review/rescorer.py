"""Drives a rescoring to its end, gently enough to run beside the service."""

import time
from collections.abc import Callable
from typing import TypeVar

from sidecar.answers.context import Context
from sidecar.domain.answer import Group
from sidecar.domain.errors import UnavailableError
from sidecar.review.calibrator import Calibrator
from sidecar.review.rescoring import RescoreProgress, Rescoring
from sidecar.store import groups, snapshots
from sidecar.store.rescoring import Scope

T = TypeVar("T")

# Enough for a deadlock or a busy moment. After a longer outage, running it again resumes.
_RETRY_WAITS = (0.2, 1, 3)


def rescore(
    context: Context,
    scope: Scope,
    batch: int = 200,
    restart: bool = False,
    report: Callable[[RescoreProgress], None] = lambda progress: None,
) -> RescoreProgress:
    """`report` hears first of where the run starts, and then of each batch."""
    run = Rescoring(context, scope, batch)
    progress = run.begin(restart)
    report(progress)
    while True:
        stage = progress.stage
        if stage != "scores":
            _retried(lambda: _refit(context, scope))
        if stage == "done":
            run.end()
            return progress
        while progress.stage == stage:
            began = time.monotonic()
            progress = _retried(run.step)
            report(progress)
            # It holds locks for half of the time at most: on SQLite, every writer waits for it.
            time.sleep(min(time.monotonic() - began, 1))


def _refit(context: Context, scope: Scope) -> None:
    with context.database.read() as connection:
        known = groups.label_versions(connection)
    context.reports.forget()
    for group in known:
        if scope.service in (None, group[0]) and scope.model in (None, group[1]):
            _refit_group(context, group)
    context.calibrations.refresh()


def _refit_group(context: Context, group: Group) -> None:
    """A worker may save first, and from older rows. Then ours is not saved, and is made again."""
    for _ in _RETRY_WAITS:
        with context.database.read() as connection:
            stamp = snapshots.stamps(connection).get(group)
        if Calibrator(context).refit(group, stamp):
            return


def _retried(action: Callable[[], T]) -> T:
    for wait in _RETRY_WAITS:
        try:
            return action()
        except UnavailableError:
            time.sleep(wait)
    return action()
