"""Measures and stores new and revised answers, each with its job or else settled."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.batch import AnswerBatch
from sidecar.domain.answer import Scored
from sidecar.domain.job import Job
from sidecar.pipeline import labelling, own_signals, privacy
from sidecar.pipeline.context import Work
from sidecar.pipeline.resampling import awaiting, plan
from sidecar.pipeline.revisiting import plan_second_looks, save_others
from sidecar.pipeline.settling import note_new_findings, settle, skipped
from sidecar.store import answers, jobs


def publish(work: Work, new: Sequence[Scored], revised: Sequence[Scored] = ()) -> None:
    """Takes drafts, oldest first. The caller holds the locks of their ids and traces."""
    if not new and not revised:
        return
    drafts = own_signals.with_waiting(work, [*new, *revised])
    new, revised = drafts[: len(new)], drafts[len(new) :]
    batch = _measured(work, new, revised)
    for draft in revised:
        note_new_findings(work, draft, batch.answers[draft.id])
    new = [work.scorer.judged(batch.answers[draft.id]) for draft in new]
    revised = [work.scorer.judged(batch.answers[draft.id]) for draft in revised]
    new = privacy.without_expired_text(work, new)
    work.additions.drop(scored.id for scored in new if scored.turn.text_removed)
    queued: list[Job] = []
    new = [_route(work, scored, queued) for scored in new]
    revised = [_route(work, scored, queued) for scored in revised]
    answers.add(work.connection, new)
    answers.save(work.connection, revised)
    if revised:
        jobs.cancel(work.connection, [scored.id for scored in revised])
    jobs.enqueue(work.connection, queued)
    save_others(work, batch)
    plan_second_looks(work, batch, (scored.id for scored in (*new, *revised)))
    work.changes.new.extend(new)
    labelling.join_pending(work, [scored.turn for scored in (*new, *revised)])


def _measured(work: Work, new: Sequence[Scored], revised: Sequence[Scored]) -> AnswerBatch:
    additions = work.additions
    additions.prepare(work.connection, {each.turn.service for each in (*new, *revised)}, work.now)
    new = [replace(each, arrival=additions.history.next_arrival(work.now)) for each in new]
    batch = AnswerBatch(additions, work.settings.history, [*revised, *new])
    batch.read(work.connection, {scored.id for scored in revised})
    for scored in revised:
        batch.measure(scored.id, is_new=False)
    for scored in new:
        batch.measure(scored.id, is_new=True)
    batch.finish()
    return batch


def _route(work: Work, scored: Scored, queued: list[Job]) -> Scored:
    turn = scored.turn
    decision = plan(scored, work.settings, work.scorer.fitted(turn.service, turn.model), work.now)
    if isinstance(decision, Job):
        queued.append(decision)
        return awaiting(scored, decision, work.settings)
    if decision:
        scored = skipped(scored, decision, work.settings.resample)
    lacks_text = turn.replied and (turn.answer is None or turn.question is None)
    if lacks_text or privacy.waits_for_late_spans(work.settings, turn):
        # Its text may be on the way as logs, and an answer is counted only once.
        return replace(scored, settle_by=work.now + work.settings.ingest.idle_timeout)
    return settle(work, scored)
