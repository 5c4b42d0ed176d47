"""One batch of a rescoring: new scores and signals, or new flags."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from sidecar.answers.batch import AnswerBatch
from sidecar.answers.redacting import redact_stored
from sidecar.answers.replayed_history import ReplayedHistory
from sidecar.calibration import judge
from sidecar.domain.answer import Scored
from sidecar.domain.scores import SCORE_VERSION, Verdict
from sidecar.pipeline.context import Work
from sidecar.pipeline.scoring import resting_status
from sidecar.pipeline.settling import skipped
from sidecar.store import answers, past_runs

log = logging.getLogger(__name__)


class RenewalCounts(Struct, kw_only=True):
    seen: int = 0
    rescored: int = 0
    without_text: int = 0
    failed: int = 0
    judged: int = 0
    newly_flagged: int = 0
    unflagged: int = 0


def renew_scores(
    work: Work, locked: Sequence[Scored], counts: RenewalCounts, history: ReplayedHistory
) -> None:
    drafts = {}
    for old in locked:
        with _unless_failing(old, counts):
            drafts[old.id] = old if old.turn.text_removed else _with_new_scores(work, old)
    batch = AnswerBatch(history, work.settings.history, list(drafts.values()))
    batch.read(work.connection, look_ahead=False)
    before = batch.stored | {old.id: old for old in locked}
    for draft in drafts.values():
        history.reach(draft)
        if draft.turn.text_removed:
            counts.without_text += 1
            batch.reweigh(draft.id)
            continue
        with _unless_failing(draft, counts):
            batch.measure(draft.id, is_new=True)
    batch.finish()
    changed = [new for new in batch.answers.values() if new != before[new.id]]
    changed = [each if each.status != "unscorable" else _with_status(each) for each in changed]
    answers.save(work.connection, changed)
    _save_runs(work, history, changed)
    counts.rescored += sum(_values(new) != _values(before[new.id]) for new in changed)
    counts.seen += len(locked)


@contextmanager
def _unless_failing(scored: Scored, counts: RenewalCounts) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("failed on answer %r", scored.id)
        counts.failed += 1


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
    redacted = redact_stored(old, work.settings.privacy)
    new = replace(work.scorer.rescore(redacted, redacted.evidence), verdict=old.verdict)
    if old.status == "resampling":
        new = replace(new, status=old.status)
    # Why it was not resampled is known only from what was stored.
    before, now = old.assessment.unavailable, new.assessment.unavailable
    for name in ("semantic_entropy", "ensemble_certainty", "marginal_entropy"):
        if name in before and name in now and before[name] != now[name]:
            return skipped(new, before[name], work.settings.resample)
    return new


def renew_flags(work: Work, locked: Sequence[Scored], counts: RenewalCounts) -> None:
    changed = []
    for old in locked:
        verdict = _new_verdict(work, old)
        if verdict != old.verdict:
            changed.append(replace(old, verdict=verdict))
        if verdict.flagged != old.verdict.flagged:
            counts.newly_flagged += bool(verdict.flagged)
            counts.unflagged += bool(old.verdict.flagged)
    answers.save(work.connection, changed)
    counts.judged += len(locked)


def _new_verdict(work: Work, old: Scored) -> Verdict:
    if old.score_version == SCORE_VERSION:
        return work.scorer.judged(old).verdict
    # What could not be scored again has no calibration under an older version, and keeps its flag.
    if old.verdict.doubt is not None:
        return old.verdict
    fixed = judge(old.assessment, work.settings.flag, None, old.turn).doubt
    p_correct = old.verdict.p_correct
    return replace(old.verdict, doubt=fixed if p_correct is None else 1 - p_correct)
