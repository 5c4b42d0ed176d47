"""Removes what has been kept long enough. Each step takes one batch, and says if it was full."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sidecar.domain.answer import Scored
from sidecar.pipeline import labelling
from sidecar.pipeline.assembly import TRACES_AT_ONCE, score_quiet
from sidecar.pipeline.context import Work
from sidecar.pipeline.locks import lock_traces
from sidecar.pipeline.privacy.backlog import redact_backlog
from sidecar.pipeline.privacy.copies import expire_copies
from sidecar.pipeline.privacy.letters import withhold_letters
from sidecar.pipeline.privacy.staging import unstage
from sidecar.pipeline.privacy.stripping import EXPIRED, NOT_STORED, without_text
from sidecar.pipeline.settling import give_up
from sidecar.pipeline.variants import forget_variants
from sidecar.store import (
    answers,
    erasures,
    feedback,
    paraphrases,
    past_runs,
    past_traffic,
    receipts,
    retention,
    subjects,
)

AT_ONCE = 200


def expire_staged(work: Work) -> bool:
    """A trace that is still open is closed. What it then gives loses its text in the next step."""
    before = work.now - work.settings.privacy.text_period
    due = receipts.staged_before(work.connection, before, TRACES_AT_ONCE)
    if due:
        score_quiet(work, due, work.now, closing=True)
    return len(due) == TRACES_AT_ONCE


def expire_text(work: Work) -> bool:
    before = work.now - work.settings.privacy.text_period
    due = retention.due(work.connection, "text", before, AT_ONCE)
    due |= receipts.early_before(work.connection, before, AT_ONCE - len(due))
    locked = _remove_text(work, due, EXPIRED)
    past_runs.forget(work.connection, [scored.id for scored in locked], work.now)
    expire_copies(work, locked)
    work.changes.removed["text", "retention"] += len(locked)
    return len(due) == AT_ONCE


def drop_settled_text(work: Work) -> bool:
    """In the no-text mode an answer loses its text as it settles. Its spans and labels follow."""
    if work.settings.privacy.store_text:
        return False
    due = retention.due(work.connection, "text", work.now, AT_ONCE, only_settled=True)
    work.changes.removed["text", "store_text"] += len(_remove_text(work, due, NOT_STORED))
    return len(due) == AT_ONCE


def expire_unlabelled(work: Work) -> bool:
    before = work.now - work.settings.privacy.keep_scores
    due = retention.due(work.connection, "scores", before, AT_ONCE)
    locked = answers.lock(work.connection, due)
    labelled = [scored.id for scored in locked if scored.label is not None]
    retention.advance(work.connection, labelled, to="label")
    _delete(work, [scored for scored in locked if scored.label is None])
    return len(due) == AT_ONCE


def expire_labelled(work: Work) -> bool:
    before = work.now - work.settings.privacy.keep_labelled
    due = retention.due(work.connection, "label", before, AT_ONCE)
    _delete(work, answers.lock(work.connection, due))
    return len(due) == AT_ONCE


def expire_past_traffic(work: Work) -> bool:
    gone = past_traffic.forget(work.connection, _window_start(work), AT_ONCE)
    if gone:
        retention.raise_mark(work.connection, "forgotten", max(gone))
    return len(gone) == AT_ONCE


def expire_letters(work: Work) -> bool:
    privacy = work.settings.privacy
    before = work.now - min(privacy.keep_dead_letters, privacy.text_period)
    gone = retention.delete_letters(work.connection, before, AT_ONCE)
    work.changes.removed["dead_letters", "retention"] += gone
    return gone == AT_ONCE or (not privacy.store_text and withhold_letters(work))


def expire_loose_text(work: Work) -> bool:
    """Paraphrases, and the words of labels that wait: text that no answer holds."""
    settings = work.settings
    of_labels = settings.privacy.text_period
    of_paraphrases = min(settings.privacy.text_period, settings.resample.keep_paraphrases)
    if not settings.privacy.store_text:
        # A label that only overtook its trace keeps its true label, for calibration.
        of_labels, of_paraphrases = min(of_labels, settings.ingest.revision_window), timedelta(0)
    cleared = 0
    if of_labels < settings.feedback.pending_for:
        cleared = feedback.clear_pending(work.connection, work.now - of_labels, AT_ONCE)
    gone = paraphrases.forget(work.connection, work.now - of_paraphrases, AT_ONCE)
    return AT_ONCE in (cleared, gone)


def expire_sightings(work: Work) -> bool:
    """The session ids and user ids of traces that closed with no answer."""
    due = subjects.to_check(work.connection, work.now, AT_ONCE)
    if due:
        lock_traces(work, due)
        subjects.check(work.connection, due, work.now + work.settings.ingest.revision_window)
    return len(due) == AT_ONCE


STEPS = (
    *(expire_staged, drop_settled_text, expire_text, expire_unlabelled, expire_labelled),
    *(expire_past_traffic, expire_letters, expire_loose_text, expire_sightings, redact_backlog),
)


def _remove_text(work: Work, due: dict[str, str | None], why: str) -> list[Scored]:
    if not due:
        return []
    twins = (name for kind, name in erasures.other_names(work.connection, due) if kind == "trace")
    trace_ids = {*filter(None, due.values()), *twins}
    lock_traces(work, trace_ids)
    locked = _settled(work, due, why)
    forget_variants(work, [scored.turn for scored in locked])
    bare = [without_text(scored, why, work.settings.privacy) for scored in locked]
    changed = [new for new, old in zip(bare, locked, strict=True) if new is not old]
    answers.save(work.connection, changed)
    retention.advance(work.connection, due, to="scores")
    receipts.forget_early(work.connection, due)
    labelling.relabel(work, {key for _, key, _ in feedback.worded(work.connection, due)})
    unstage(work, trace_ids, bare)
    return locked


def _settled(work: Work, ids: Collection[str], why: str) -> list[Scored]:
    """A job cannot go on without the text."""
    locked = answers.lock(work.connection, ids)
    if waiting := [scored for scored in locked if scored.settle_by]:
        work.changes.jobs["expired"] += sum(scored.status == "resampling" for scored in waiting)
        give_up(work, waiting, why)
        return answers.lock(work.connection, ids)
    return locked


def _delete(work: Work, locked: Sequence[Scored]) -> None:
    if not locked:
        return
    start = _window_start(work)
    past_traffic.keep(work.connection, [each.id for each in locked if each.received_at >= start])
    retention.raise_mark(work.connection, "deleted", max(each.received_at for each in locked))
    if forgotten := [each.received_at for each in locked if each.received_at < start]:
        retention.raise_mark(work.connection, "forgotten", max(forgotten))
    labelled = [scored for scored in locked if scored.label is not None]
    labels = retention.delete(work.connection, locked, refit=labelled)
    work.changes.removed.update(
        {("answers", "retention"): len(locked), ("labels", "retention"): labels}
    )


def _window_start(work: Work) -> datetime:
    return work.now - work.settings.calibration.window
