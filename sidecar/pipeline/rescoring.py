"""Scores stored answers again under the current settings, from the evidence that they have.

It goes through each service in the order of time, so that an answer's free signals see only its
past. Scores come first, and flags in a second pass, since the calibration that decides them has to
be refitted on the new scores in between. Nothing settles here, so nothing is counted or announced.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.answers.batch import AnswerBatch
from sidecar.answers.redacting import redact_stored
from sidecar.answers.replayed_history import ReplayedHistory
from sidecar.calibration import judge
from sidecar.domain.answer import Scored
from sidecar.domain.errors import ConflictError
from sidecar.domain.scores import SCORE_VERSION, Verdict
from sidecar.domain.values import digest
from sidecar.pipeline.context import Context, Work
from sidecar.pipeline.scoring import resting_status
from sidecar.pipeline.settling import skipped
from sidecar.store import answers, past_runs, rescoring
from sidecar.store.answers import AnswerPlace
from sidecar.store.rescoring import Scope

log = logging.getLogger(__name__)

_TAKEN_OVER = "another `sidecar rescore` has taken over, or has finished this one's work"


class Progress(Struct):
    until: datetime  # Later answers are left to the service, so that a run ends under traffic.
    stage: Literal["scores", "flags", "done"] = "scores"
    after: AnswerPlace | None = None
    seen: int = 0
    rescored: int = 0
    without_text: int = 0
    failed: int = 0
    judged: int = 0
    newly_flagged: int = 0
    unflagged: int = 0


class Rescoring:
    """Each batch commits with its progress, so a run that is cut off resumes where it stopped."""

    def __init__(self, context: Context, scope: Scope, batch: int) -> None:
        self._context, self._scope, self._batch = context, scope, batch
        settings = context.settings.model_dump_json(include={"flag", "tools", "history"})
        self._run = digest(scope, settings, SCORE_VERSION)
        self._progress: Progress | None = None
        self._history: ReplayedHistory | None = None

    def begin(self, restart: bool = False) -> Progress:
        with self._context.work() as work:
            saved = self._load(work)
            progress = saved if saved and not restart else Progress(work.now)
            self._save(work, progress)
        self._progress = progress
        return progress

    def step(self) -> Progress:
        """Do one batch. Refit the calibration whenever `stage` changes."""
        history, self._history = self._next_history(), None  # A failure leaves it half changed.
        with self._context.work() as work:
            progress = self._load(work)
            if progress is None:
                raise ConflictError(_TAKEN_OVER)
            if progress != self._progress:  # Another run went on, and so the past is another.
                history = None
            if progress.stage != "done":
                self._advance(work, progress, history)
                self._save(work, progress)
        self._progress, self._history = progress, history
        return progress

    def end(self) -> None:
        with self._context.work() as work:
            if self._load(work):
                rescoring.save_progress(work.connection, self._run, None)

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
        self, connection: Connection, progress: Progress, limit: int
    ) -> list[AnswerPlace]:
        """The next answers, all of one service."""
        scope = self._scope
        conditions = answers.matching(service=scope.service, model=scope.model)
        conditions += answers.received_between(scope.since, progress.until)
        places = answers.following(connection, conditions, progress.after, limit)
        return [place for place in places if place.service == places[0].service]

    def _advance(self, work: Work, progress: Progress, history: ReplayedHistory | None) -> None:
        places = self._following(work.connection, progress, self._batch)
        if not places:
            progress.after, progress.stage = None, "flags" if progress.stage == "scores" else "done"
            return
        found = {each.id: each for each in answers.lock(work.connection, [p.id for p in places])}
        locked = [found[place.id] for place in places if place.id in found]
        if progress.stage == "flags":
            _renew_flags(work, locked, progress)
        elif history and history.place.service == places[0].service:
            history.begin(work.connection, places)
            if self._scope.model is not None:  # Other models' answers came in between.
                history.read_usual(work.connection, places[0])
            _renew_scores(work, locked, progress, history)
        else:
            return  # The answers changed meanwhile, and the next step reads their past.
        progress.after = places[-1]

    def _load(self, work: Work) -> Progress | None:
        saved = rescoring.lock_progress(work.connection, self._run)
        return msgspec.json.decode(saved, type=Progress) if saved else None

    def _save(self, work: Work, progress: Progress) -> None:
        rescoring.save_progress(work.connection, self._run, msgspec.json.encode(progress).decode())


def _renew_scores(
    work: Work, locked: Sequence[Scored], progress: Progress, history: ReplayedHistory
) -> None:
    drafts = {}
    for old in locked:
        with _unless_failing(old, progress):
            drafts[old.id] = old if old.turn.text_removed else _with_new_scores(work, old)
    batch = AnswerBatch(history, work.settings.history, list(drafts.values()))
    batch.read(work.connection, look_ahead=False)
    before = batch.stored | {old.id: old for old in locked}
    for draft in drafts.values():
        history.reach(draft)
        if draft.turn.text_removed:
            progress.without_text += 1
            batch.reweigh(draft.id)
            continue
        with _unless_failing(draft, progress):
            batch.measure(draft.id, is_new=True)
    batch.finish()
    changed = [new for new in batch.answers.values() if new != before[new.id]]
    changed = [each if each.status != "unscorable" else _with_status(each) for each in changed]
    answers.save(work.connection, changed)
    _save_runs(work, history, changed)
    progress.rescored += sum(_values(new) != _values(before[new.id]) for new in changed)
    progress.seen += len(locked)


@contextmanager
def _unless_failing(scored: Scored, progress: Progress) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("failed on answer %r", scored.id)
        progress.failed += 1


def _with_status(scored: Scored) -> Scored:
    return replace(scored, status=resting_status(scored.turn, scored.assessment))


def _values(scored: Scored) -> dict[str, float | None]:
    return scored.assessment.measures() | scored.assessment.signals


def _save_runs(work: Work, history: ReplayedHistory, changed: Sequence[Scored]) -> None:
    """The service's replicas learn of them, and of the new signals, through the log."""
    runs = history.changed if work.settings.privacy.store_text else {}
    past_runs.remove(work.connection, runs)
    past_runs.add(work.connection, list(filter(None, runs.values())))
    if runs or changed:
        past_runs.log(work.connection, runs, {history.place.service: len(changed)}, work.now)


def _with_new_scores(work: Work, old: Scored) -> Scored:
    new = work.scorer.rescore(redact_stored(old, work.settings.privacy), old.evidence)
    new = replace(new, verdict=old.verdict)
    if old.status == "resampling":
        new = replace(new, status=old.status)
    # Why it was not resampled is known only from what was stored.
    before, now = old.assessment.unavailable, new.assessment.unavailable
    for name in ("semantic_entropy", "ensemble_certainty", "marginal_entropy"):
        if name in before and name in now and before[name] != now[name]:
            return skipped(new, before[name], work.settings.resample)
    return new


def _renew_flags(work: Work, locked: Sequence[Scored], progress: Progress) -> None:
    changed = []
    for old in locked:
        verdict = _new_verdict(work, old)
        if verdict != old.verdict:
            changed.append(replace(old, verdict=verdict))
        if verdict.flagged != old.verdict.flagged:
            progress.newly_flagged += bool(verdict.flagged)
            progress.unflagged += bool(old.verdict.flagged)
    answers.save(work.connection, changed)
    progress.judged += len(locked)


def _new_verdict(work: Work, old: Scored) -> Verdict:
    if old.score_version == SCORE_VERSION:
        return work.scorer.judged(old).verdict
    # What could not be scored again has no calibration under an older version, and keeps its flag.
    if old.verdict.doubt is not None:
        return old.verdict
    fixed = judge(old.assessment, work.settings.flag, None, old.turn).doubt
    p_correct = old.verdict.p_correct
    return replace(old.verdict, doubt=fixed if p_correct is None else 1 - p_correct)
