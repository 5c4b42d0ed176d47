"""Measures and stores new and revised answers, each with its job or else settled."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.conversations.batch import AnswerBatch
from sidecar.answers.conversations.rechecks import plan_rechecks, save_others
from sidecar.answers.feedback import labelling, own_signals, verdicts
from sidecar.answers.planning import awaiting, plan, without_job
from sidecar.answers.settling import note_new_findings, settle, skipped
from sidecar.answers.text.storable import waits_for_late_spans, without_expired_text
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.job import Job
from sidecar.store import answers, jobs

_IMPORTED = "imported answers are resampled only on request, on the answer's page"


def save_answers(
    tx: Transaction, new: Sequence[StoredAnswer], revised: Sequence[StoredAnswer] = ()
) -> None:
    """Takes drafts, oldest first. The caller holds the locks of their ids and traces."""
    if not new and not revised:
        return
    drafts = own_signals.with_waiting(tx, [*new, *revised])
    new, revised = drafts[: len(new)], drafts[len(new) :]
    batch = _measured(tx, new, revised)
    for draft in revised:
        note_new_findings(tx, draft, batch.answers[draft.id])
    new = [tx.scorer.judged(batch.answers[draft.id]) for draft in new]
    revised = [tx.scorer.judged(batch.answers[draft.id]) for draft in revised]
    new = without_expired_text(tx, new)
    tx.additions.drop(scored.id for scored in new if scored.turn.text_removed)
    queued: list[Job] = []
    new = [_route(tx, scored, queued) for scored in new]
    revised = [_route(tx, scored, queued) for scored in revised]
    answers.add(tx.connection, new, tx.settings.privacy.keep_class_names)
    answers.save(tx.connection, revised)
    if revised:
        jobs.cancel(tx.connection, [scored.id for scored in revised])
    jobs.enqueue(tx.connection, queued)
    save_others(tx, batch)
    plan_rechecks(tx, batch, (scored.id for scored in (*new, *revised)))
    tx.changes.new.extend(new)
    turns = [scored.turn for scored in (*new, *revised)]
    labelling.join_pending(tx, turns)
    verdicts.apply_verdicts(tx, {turn.session_id for turn in turns if turn.session_id})


def _measured(
    tx: Transaction, new: Sequence[StoredAnswer], revised: Sequence[StoredAnswer]
) -> AnswerBatch:
    additions = tx.additions
    additions.prepare(tx.connection, {each.turn.service for each in (*new, *revised)}, tx.now)
    new = [replace(each, arrival=additions.history.next_arrival(tx.now)) for each in new]
    batch = AnswerBatch(additions, tx.settings.history, [*revised, *new])
    batch.read(tx.connection, {scored.id for scored in revised})
    for scored in revised:
        batch.measure(scored.id, is_new=False)
    batch.measure_together((scored.id for scored in new), additions.measure_new)
    batch.finish()
    return batch


def _route(tx: Transaction, scored: StoredAnswer, queued: list[Job]) -> StoredAnswer:
    turn = scored.turn
    decision = plan(scored, tx.settings, tx.scorer.fitted(turn.service, turn.model), tx.now)
    if tx.importing:
        why = _IMPORTED if isinstance(decision, Job) else decision
        return settle(tx, skipped(scored, why, tx.settings) if why else scored)
    if isinstance(decision, Job):
        queued.append(decision)
        return awaiting(scored, decision, tx.settings)
    scored = without_job(scored, decision, tx.settings)
    lacks_text = turn.replied and (turn.answer is None or turn.question is None)
    if lacks_text or turn.untraced_reply or waits_for_late_spans(tx.settings, turn):
        # Its text or its tools may be on the way, and an answer is counted only once.
        return replace(scored, settle_by=tx.now + tx.settings.ingest.idle_timeout)
    return settle(tx, scored)
