"""Scores stored answers again under the current settings, from the evidence that they have.

Scores come first, and flags in a second pass, since the calibration that decides them has to be
refitted on the new scores in between. Nothing settles here, so nothing is counted or announced.
"""

import logging
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sidecar.calibration import judge
from sidecar.domain.answer import Scored
from sidecar.domain.errors import ConflictError
from sidecar.domain.scores import SCORE_VERSION
from sidecar.domain.values import digest
from sidecar.pipeline.context import Context, Work
from sidecar.pipeline.settling import skipped
from sidecar.store import answers, rescoring
from sidecar.store.rescoring import Place, Scope

log = logging.getLogger(__name__)

_TAKEN_OVER = "another `sidecar rescore` has taken over, or has finished this one's work"


class Progress(Struct):
    until: datetime  # Later answers are left to the service, so that a run ends under traffic.
    stage: Literal["scores", "flags", "done"] = "scores"
    after: Place | None = None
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
        settings = context.settings.model_dump_json(include={"flag", "tools"})
        self._run = digest(scope, settings, SCORE_VERSION)

    def begin(self, restart: bool = False) -> Progress:
        with self._context.work() as work:
            saved = self._load(work)
            progress = saved if saved and not restart else Progress(work.now)
            self._save(work, progress)
        return progress

    def step(self) -> Progress:
        """Do one batch. Refit the calibration whenever `stage` changes."""
        with self._context.work() as work:
            progress = self._load(work)
            if progress is None:
                raise ConflictError(_TAKEN_OVER)
            if progress.stage != "done":
                self._advance(work, progress)
                self._save(work, progress)
        return progress

    def end(self) -> None:
        with self._context.work() as work:
            if self._load(work):
                rescoring.save_progress(work.connection, self._run, None)

    def _advance(self, work: Work, progress: Progress) -> None:
        places = rescoring.following(
            work.connection, self._scope, progress.until, progress.after, self._batch
        )
        locked = answers.lock(work.connection, [place[-1] for place in places])
        (_renew_scores if progress.stage == "scores" else _renew_flags)(work, locked, progress)
        progress.after = places[-1] if places else None
        if not places:
            progress.stage = "flags" if progress.stage == "scores" else "done"

    def _load(self, work: Work) -> Progress | None:
        saved = rescoring.lock_progress(work.connection, self._run)
        return msgspec.json.decode(saved, type=Progress) if saved else None

    def _save(self, work: Work, progress: Progress) -> None:
        rescoring.save_progress(work.connection, self._run, msgspec.json.encode(progress).decode())


def _renew_scores(work: Work, locked: Sequence[Scored], progress: Progress) -> None:
    changed = []
    for old in locked:
        if old.turn.text_removed:
            progress.without_text += 1
            continue
        try:
            new = _with_new_scores(work, old)
        except Exception:
            log.exception("failed on answer %r", old.id)
            progress.failed += 1
            continue
        if new != old:
            changed.append(new)
            progress.rescored += new.assessment.measures() != old.assessment.measures()
    answers.save(work.connection, changed)
    progress.seen += len(locked)


def _with_new_scores(work: Work, old: Scored) -> Scored:
    new = replace(work.scorer.rescore(old, old.evidence), verdict=old.verdict)
    if old.status == "resampling":
        new = replace(new, status=old.status)
    # Why it was not resampled is known only from what was stored.
    before, now = old.assessment.unavailable, new.assessment.unavailable
    for name in ("semantic_entropy", "ensemble_certainty", "marginal_entropy"):
        if name in before and name in now and before[name] != now[name]:
            return skipped(new, before[name], work.settings.resample)
    return new


def _renew_flags(work: Work, locked: Sequence[Scored], progress: Progress) -> None:
    changed, reflagged = [], []
    for old in locked:
        # What could not be scored again has no calibration under an older version.
        if old.score_version != SCORE_VERSION:
            continue
        fitted = work.scorer.fitted(old.turn.service, old.turn.model)
        verdict = judge(old.assessment, work.settings.flag, fitted, old.turn)
        if verdict != old.verdict:
            changed.append(replace(old, verdict=verdict))
        if verdict.flagged != old.verdict.flagged:
            progress.newly_flagged += bool(verdict.flagged)
            progress.unflagged += bool(old.verdict.flagged)
            reflagged.append(old)
    rescoring.keep_first_flags(work.connection, [old for old in reflagged if old.settled])
    answers.save(work.connection, changed)
    progress.judged += len(locked)
