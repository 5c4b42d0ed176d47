"""Removes what has been kept long enough. Each step takes one batch, and says if it was full."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.payloads import drop_dead_letter_payloads
from sidecar.answers.feedback import labelling
from sidecar.answers.locks import lock_traces
from sidecar.answers.settling import give_up
from sidecar.answers.text.paraphrase_retention import forget_variants
from sidecar.answers.text.stripping import EXPIRED, NOT_STORED, without_text
from sidecar.domain.answer import StoredAnswer
from sidecar.ingest.staged_retention import unstage
from sidecar.ingest.staging import TRACES_AT_ONCE, score_quiet
from sidecar.privacy.copies import expire_copies
from sidecar.privacy.stored_credentials import redact_backlog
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


def expire_staged(tx: Transaction) -> bool:
    """A trace that is still open is closed. What it then gives loses its text in the next step."""
    before = tx.now - tx.settings.privacy.text_period
    due = receipts.staged_before(tx.connection, before, TRACES_AT_ONCE)
    left = bool(due) and score_quiet(tx, due, tx.now, closing=True)
    return left or len(due) == TRACES_AT_ONCE


def expire_text(tx: Transaction) -> bool:
    before = tx.now - tx.settings.privacy.text_period
    due = retention.due(tx.connection, "text", before, AT_ONCE)
    due |= receipts.early_before(tx.connection, before, AT_ONCE - len(due))
    locked = _remove_text(tx, due, EXPIRED)
    past_runs.forget(tx.connection, [scored.id for scored in locked], tx.now)
    expire_copies(tx, locked)
    tx.changes.removed["text", "retention"] += len(locked)
    return len(due) == AT_ONCE


def drop_settled_text(tx: Transaction) -> bool:
    """In the no-text mode an answer loses its text as it settles. Its spans and labels follow."""
    if tx.settings.privacy.store_text:
        return False
    due = retention.due(tx.connection, "text", tx.now, AT_ONCE, only_settled=True)
    tx.changes.removed["text", "store_text"] += len(_remove_text(tx, due, NOT_STORED))
    return len(due) == AT_ONCE


def expire_unlabelled(tx: Transaction) -> bool:
    before = tx.now - tx.settings.privacy.keep_scores
    due = retention.due(tx.connection, "scores", before, AT_ONCE)
    locked = answers.lock(tx.connection, due)
    labelled = [scored.id for scored in locked if scored.label is not None]
    retention.advance(tx.connection, labelled, to="label")
    _delete(tx, [scored for scored in locked if scored.label is None])
    return len(due) == AT_ONCE


def expire_labelled(tx: Transaction) -> bool:
    before = tx.now - tx.settings.privacy.keep_labelled
    due = retention.due(tx.connection, "label", before, AT_ONCE)
    _delete(tx, answers.lock(tx.connection, due))
    return len(due) == AT_ONCE


def expire_past_traffic(tx: Transaction) -> bool:
    gone = past_traffic.forget(tx.connection, _window_start(tx), AT_ONCE)
    if gone:
        retention.raise_mark(tx.connection, "forgotten", max(gone))
    return len(gone) == AT_ONCE


def expire_dead_letters(tx: Transaction) -> bool:
    privacy = tx.settings.privacy
    before = tx.now - min(privacy.keep_dead_letters, privacy.text_period)
    gone = retention.delete_dead_letters(tx.connection, before, AT_ONCE)
    tx.changes.removed["dead_letters", "retention"] += gone
    return gone == AT_ONCE or (not privacy.store_text and drop_dead_letter_payloads(tx))


def expire_loose_text(tx: Transaction) -> bool:
    """Paraphrases, and the words of labels that wait: text that no answer holds."""
    settings = tx.settings
    of_labels = settings.privacy.text_period
    of_paraphrases = min(settings.privacy.text_period, settings.resample.keep_paraphrases)
    if not settings.privacy.store_text:
        # A label that only overtook its trace keeps its true label, for calibration.
        of_labels, of_paraphrases = min(of_labels, settings.ingest.revision_window), timedelta(0)
    cleared = 0
    if of_labels < settings.feedback.pending_for:
        cleared = feedback.clear_pending(tx.connection, tx.now - of_labels, AT_ONCE)
    gone = paraphrases.forget(tx.connection, tx.now - of_paraphrases, AT_ONCE)
    return AT_ONCE in (cleared, gone)


def expire_subject_links(tx: Transaction) -> bool:
    """The session ids and user ids of traces that closed with no answer."""
    due = subjects.to_check(tx.connection, tx.now, AT_ONCE)
    if due:
        lock_traces(tx, due)
        subjects.check(tx.connection, due, tx.now + tx.settings.ingest.revision_window)
    return len(due) == AT_ONCE


STEPS = (
    *(expire_staged, drop_settled_text, expire_text, expire_unlabelled, expire_labelled),
    *(
        expire_past_traffic,
        expire_dead_letters,
        expire_loose_text,
        expire_subject_links,
        redact_backlog,
    ),
)


def _remove_text(tx: Transaction, due: dict[str, str | None], why: str) -> list[StoredAnswer]:
    if not due:
        return []
    twins = (name for kind, name in erasures.other_names(tx.connection, due) if kind == "trace")
    trace_ids = {*filter(None, due.values()), *twins}
    lock_traces(tx, trace_ids)
    locked = _settled(tx, due, why)
    forget_variants(tx, [scored.turn for scored in locked])
    bare = [without_text(scored, why, tx.settings.privacy) for scored in locked]
    changed = [new for new, old in zip(bare, locked, strict=True) if new is not old]
    answers.save(tx.connection, changed)
    retention.advance(tx.connection, due, to="scores")
    receipts.forget_early(tx.connection, due)
    labelling.relabel(tx, {key for _, key, _ in feedback.worded(tx.connection, due)})
    unstage(tx, trace_ids, bare)
    return locked


def _settled(tx: Transaction, ids: Collection[str], why: str) -> list[StoredAnswer]:
    """A job cannot go on without the text."""
    locked = answers.lock(tx.connection, ids)
    if waiting := [scored for scored in locked if scored.settle_by]:
        tx.changes.jobs["expired"] += sum(scored.status == "resampling" for scored in waiting)
        give_up(tx, waiting, why)
        return answers.lock(tx.connection, ids)
    return locked


def _delete(tx: Transaction, locked: Sequence[StoredAnswer]) -> None:
    if not locked:
        return
    start = _window_start(tx)
    past_traffic.keep(tx.connection, [each.id for each in locked if each.received_at >= start])
    retention.raise_mark(tx.connection, "deleted", max(each.received_at for each in locked))
    if forgotten := [each.received_at for each in locked if each.received_at < start]:
        retention.raise_mark(tx.connection, "forgotten", max(forgotten))
    labelled = [scored for scored in locked if scored.label is not None]
    labels = retention.delete(tx.connection, locked, refit=labelled)
    tx.changes.removed.update(
        {("answers", "retention"): len(locked), ("labels", "retention"): labels}
    )


def _window_start(tx: Transaction) -> datetime:
    return tx.now - tx.settings.calibration.window
