"""Stores new and revised answers, each with its job or else settled."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.domain.job import Job
from sidecar.pipeline import labelling, own_signals, privacy
from sidecar.pipeline.context import Work
from sidecar.pipeline.resampling import awaiting, plan
from sidecar.pipeline.settling import settle, skipped
from sidecar.store import answers, jobs


def publish(work: Work, new: Sequence[Scored], revised: Sequence[Scored] = ()) -> None:
    """Takes drafts, and measures their free signals. The caller holds their ids and traces."""
    if not new and not revised:
        return
    services = {scored.turn.service for scored in (*new, *revised)}
    work.additions.prepare(work.connection, services, work.now)
    revised = [_measure(work, scored, is_new=False) for scored in revised]
    new = [_measure(work, scored, is_new=True) for scored in own_signals.with_waiting(work, new)]
    queued: list[Job] = []
    new = [_route(work, scored, queued) for scored in privacy.without_expired_text(work, new)]
    revised = [_route(work, scored, queued) for scored in revised]
    answers.add(work.connection, new)
    answers.save(work.connection, revised)
    if revised:
        jobs.cancel(work.connection, [scored.id for scored in revised])
    jobs.enqueue(work.connection, queued)
    work.changes.new.extend(new)
    labelling.join_pending(work, [scored.turn for scored in (*new, *revised)])


def _measure(work: Work, scored: Scored, is_new: bool) -> Scored:
    history = work.additions.history
    if is_new:
        scored = replace(scored, arrival=history.next_arrival(work.now))
    measured = history.measure(scored)
    work.additions.remember(measured, is_new)
    return work.scorer.judged(measured.scored)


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
