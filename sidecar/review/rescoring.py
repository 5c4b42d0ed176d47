"""Scores stored answers again under the current settings, from the evidence that they have.

It goes through each service in the order of time, so that an answer's free signals see only its
past. Scores come first, and flags in a second pass, since the calibration that decides them has to
be refitted on the new scores in between. Nothing settles here, so nothing is counted or announced.
"""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Literal, TypeVar

import msgspec
from sqlalchemy import Connection

from sidecar.answers.context import Context, Transaction
from sidecar.answers.past.replayed_history import ReplayedHistory
from sidecar.domain.answer import Group
from sidecar.domain.errors import ConflictError, UnavailableError
from sidecar.domain.ids import digest
from sidecar.domain.scores import SCORE_VERSION
from sidecar.review.calibrator import Calibrator
from sidecar.review.rescore_batch import RenewalCounts, renew_flags, renew_scores
from sidecar.store import answers, groups, rescoring, snapshots, timeline
from sidecar.store.rescoring import Scope
from sidecar.store.timeline import AnswerPlace

_TAKEN_OVER = "another `sidecar rescore` has taken over, or has finished this one's work"
T = TypeVar("T")

# Enough for a deadlock or a busy moment. After a longer outage, running it again resumes.
_RETRY_WAITS = (0.2, 1, 3)


class RescoreProgress(RenewalCounts):
    until: datetime  # Later answers are left to the service, so that a run ends under traffic.
    stage: Literal["scores", "flags", "done"] = "scores"
    after: AnswerPlace | None = None


class Rescoring:
    """Each batch commits with its progress, so a run that is cut off resumes where it stopped."""

    def __init__(self, context: Context, scope: Scope, batch: int) -> None:
        self._context, self._scope, self._batch = context, scope, batch
        settings = context.settings.model_dump_json(include={"flag", "tools", "history"})
        self._run = digest(scope, settings, SCORE_VERSION)
        self._progress: RescoreProgress | None = None
        self._history: ReplayedHistory | None = None

    def begin(self, restart: bool = False) -> RescoreProgress:
        with self._context.transaction() as tx:
            saved = self._load(tx)
            progress = saved if saved and not restart else RescoreProgress(tx.now)
            self._save(tx, progress)
        self._progress = progress
        return progress

    def step(self) -> RescoreProgress:
        """Do one batch. Refit the calibration whenever `stage` changes."""
        history, self._history = self._next_history(), None  # A failure leaves it half changed.
        with self._context.transaction() as tx:
            progress = self._load(tx)
            if progress is None:
                raise ConflictError(_TAKEN_OVER)
            if progress != self._progress:  # Another run went on, and so the past is another.
                history = None
            if progress.stage != "done":
                self._advance(tx, progress, history)
                self._save(tx, progress)
        self._progress, self._history = progress, history
        return progress

    def end(self) -> None:
        with self._context.transaction() as tx:
            if self._load(tx):
                rescoring.save_progress(tx.connection, self._run, None)

    def _next_history(self) -> ReplayedHistory | None:
        """It is read before the transaction, since a long past takes seconds."""
        if self._progress is None or self._progress.stage != "scores":
            return None
        with self._context.database.read() as connection:
            for place in self._following(connection, self._progress, 1):
                if self._history and self._history.place.service == place.service:
                    return self._history
                return ReplayedHistory(self._context.settings.history, connection, place)
        return None

    def _following(
        self, connection: Connection, progress: RescoreProgress, limit: int
    ) -> list[AnswerPlace]:
        """The next answers, all of one service."""
        scope = self._scope
        conditions = answers.matching(service=scope.service, model=scope.model)
        conditions += timeline.received_between(scope.since, progress.until)
        places = timeline.following(connection, conditions, progress.after, limit)
        return [place for place in places if place.service == places[0].service]

    def _advance(
        self, tx: Transaction, progress: RescoreProgress, history: ReplayedHistory | None
    ) -> None:
        places = self._following(tx.connection, progress, self._batch)
        if not places:
            progress.after, progress.stage = None, "flags" if progress.stage == "scores" else "done"
            return
        found = {each.id: each for each in answers.lock(tx.connection, [p.id for p in places])}
        locked = [found[place.id] for place in places if place.id in found]
        if progress.stage == "flags":
            renew_flags(tx, locked, progress)
        elif history and history.place.service == places[0].service:
            history.begin(tx.connection, places)
            if self._scope.model is not None:  # Other models' answers came in between.
                history.read_usual(tx.connection, places[0])
            renew_scores(tx, locked, progress, history)
        else:
            return  # The answers changed meanwhile, and the next step reads their past.
        progress.after = places[-1]

    def _load(self, tx: Transaction) -> RescoreProgress | None:
        saved = rescoring.lock_progress(tx.connection, self._run)
        return msgspec.json.decode(saved, type=RescoreProgress) if saved else None

    def _save(self, tx: Transaction, progress: RescoreProgress) -> None:
        rescoring.save_progress(tx.connection, self._run, msgspec.json.encode(progress).decode())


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
