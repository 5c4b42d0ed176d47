"""One batch of a rescoring: new scores and signals, or new flags."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.conversations.batch import AnswerBatch
from sidecar.answers.past.replayed_history import ReplayedHistory
from sidecar.answers.scoring import resting_status
from sidecar.answers.settling import skipped
from sidecar.answers.text.redacting import redact_stored
from sidecar.calibration import decide_flag
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.scores import SCORE_VERSION, Verdict
from sidecar.signals.registry import BOUGHT_SIGNALS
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
    tx: Transaction,
    locked: Sequence[StoredAnswer],
    counts: RenewalCounts,
    history: ReplayedHistory,
) -> None:
    drafts = {}
    for old in locked:
        with _unless_failing(old, counts):
            drafts[old.id] = old if old.turn.text_removed else _with_new_scores(tx, old)
    batch = AnswerBatch(history, tx.settings.history, list(drafts.values()))
    batch.read(tx.connection, look_ahead=False)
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
    answers.save(tx.connection, changed)
    tx.changes.rescored += [each.id for each in changed]
    _save_runs(tx, history, changed)
    counts.rescored += sum(_values(new) != _values(before[new.id]) for new in changed)
    counts.seen += len(locked)


@contextmanager
def _unless_failing(scored: StoredAnswer, counts: RenewalCounts) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("failed on answer %r", scored.id)
        counts.failed += 1


def _with_status(scored: StoredAnswer) -> StoredAnswer:
    return replace(scored, status=resting_status(scored.turn, scored.assessment))


def _values(scored: StoredAnswer) -> dict[str, float | None]:
    return scored.assessment.measures() | scored.assessment.signals


def _save_runs(tx: Transaction, history: ReplayedHistory, changed: Sequence[StoredAnswer]) -> None:
    """The service's replicas learn of them, and of the new signals, through the log."""
    runs = history.changed if tx.settings.privacy.store_text else {}
    past_runs.remove(tx.connection, runs)
    past_runs.add(tx.connection, list(filter(None, runs.values())))
    if runs or changed:
        past_runs.log(tx.connection, runs, {history.place.service: len(changed)}, tx.now)


def _with_new_scores(tx: Transaction, old: StoredAnswer) -> StoredAnswer:
    redacted = redact_stored(old, tx.settings.privacy)
    new = replace(tx.scorer.rescore(redacted, redacted.evidence), verdict=old.verdict)
    if old.status == "resampling":
        new = replace(new, status=old.status)
    # Why it was not resampled is known only from what was stored.
    before, now = old.assessment.unavailable, new.assessment.unavailable
    for name in ("semantic_entropy", "ensemble_certainty", "marginal_entropy"):
        if name in before and name in now and before[name] != now[name]:
            new = skipped(new, before[name], tx.settings)
            break
    bought = {name: why for name, why in before.items() if name in BOUGHT_SIGNALS}
    reasons = new.assessment.unavailable | bought
    return replace(new, assessment=replace(new.assessment, unavailable=reasons))


def renew_flags(tx: Transaction, locked: Sequence[StoredAnswer], counts: RenewalCounts) -> None:
    changed = []
    for old in locked:
        verdict = _new_verdict(tx, old)
        if verdict != old.verdict:
            changed.append(replace(old, verdict=verdict))
        if verdict.flagged != old.verdict.flagged:
            counts.newly_flagged += bool(verdict.flagged)
            counts.unflagged += bool(old.verdict.flagged)
    answers.save(tx.connection, changed)
    tx.changes.rescored += [each.id for each in changed]
    counts.judged += len(locked)


def _new_verdict(tx: Transaction, old: StoredAnswer) -> Verdict:
    if old.score_version == SCORE_VERSION:
        return tx.scorer.judged(old).verdict
    # What could not be scored again has no calibration under an older version, and keeps its flag.
    if old.verdict.doubt is not None:
        return old.verdict
    fixed = decide_flag(old.assessment, tx.settings.flag.of(old.turn.service), None, old.turn).doubt
    p_correct = old.verdict.p_correct
    return replace(old.verdict, doubt=fixed if p_correct is None else 1 - p_correct)
