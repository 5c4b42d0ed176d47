"""Removes what has been kept long enough. Each step takes one batch, and says if it was full."""

from datetime import datetime, timedelta

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.payloads import drop_dead_letter_payloads
from sidecar.answers.locks import lock_traces
from sidecar.ingest.staging import TRACES_AT_ONCE, score_quiet
from sidecar.privacy.expiring_text import (
    drop_settled_text,
    expire_borrowed_text,
    expire_early_text,
    expire_text,
)
from sidecar.privacy.stored_credentials import redact_backlog
from sidecar.store import (
    feedback,
    paraphrases,
    past_traffic,
    reasons,
    receipts,
    retention,
    subjects,
    texts,
)

AT_ONCE = 2000
# Each takes a lock, or may hold megabytes.
_TRACES_AT_ONCE = _LETTERS_AT_ONCE = 200


def expire_staged(tx: Transaction) -> bool:
    """A trace that is still open is closed. What it then gives loses its text in the next step."""
    before = tx.now - tx.settings.privacy.text_period
    due = receipts.staged_before(tx.connection, before, TRACES_AT_ONCE)
    left = bool(due) and score_quiet(tx, due, tx.now, closing=True)
    return left or len(due) == TRACES_AT_ONCE


def expire_unlabelled(tx: Transaction) -> bool:
    return _delete(tx, False, tx.settings.privacy.keep_scores)


def expire_labelled(tx: Transaction) -> bool:
    return _delete(tx, True, tx.settings.privacy.keep_labelled)


def expire_reasons(tx: Transaction) -> bool:
    reasons.forget(tx.connection, min(retention.first_receipt(tx.connection) or tx.now, tx.now))
    return False


def expire_past_traffic(tx: Transaction) -> bool:
    gone = past_traffic.forget(tx.connection, _window_start(tx), AT_ONCE)
    if gone:
        retention.raise_mark(tx.connection, "forgotten", max(gone))
    return len(gone) == AT_ONCE


def expire_dead_letters(tx: Transaction) -> bool:
    privacy = tx.settings.privacy
    before = tx.now - min(privacy.keep_dead_letters, privacy.text_period)
    gone = retention.delete_dead_letters(tx.connection, before, _LETTERS_AT_ONCE)
    tx.changes.removed["dead_letters", "retention"] += gone
    return gone == _LETTERS_AT_ONCE or (not privacy.store_text and drop_dead_letter_payloads(tx))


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
    due = subjects.to_check(tx.connection, tx.now, _TRACES_AT_ONCE)
    if due:
        lock_traces(tx, due)
        subjects.check(tx.connection, due, tx.now + tx.settings.ingest.revision_window)
    return len(due) == _TRACES_AT_ONCE


STEPS = (
    *(expire_staged, drop_settled_text, expire_text, expire_early_text, expire_borrowed_text),
    *(expire_unlabelled, expire_labelled, expire_reasons, expire_past_traffic),
    *(expire_dead_letters, expire_loose_text, expire_subject_links, redact_backlog),
)


def _delete(tx: Transaction, labelled: bool, period: timedelta) -> bool:
    connection, start = tx.connection, _window_start(tx)
    # An answer first loses its text, since copies of that have to go with it.
    before = min(tx.now - period, texts.first_receipt(connection) or tx.now)
    locked = retention.lock_oldest(connection, labelled, before, AT_ONCE)
    if not locked:
        return False
    past_traffic.keep(connection, [each.id for each in locked if each.received_at >= start])
    retention.raise_mark(connection, "deleted", max(each.received_at for each in locked))
    if forgotten := [each.received_at for each in locked if each.received_at < start]:
        retention.raise_mark(connection, "forgotten", max(forgotten))
    ids = [(each.id, each.trace_id) for each in locked]
    labels = retention.delete(connection, ids, refit=locked if labelled else ())
    tx.changes.removed.update(
        {("answers", "retention"): len(locked), ("labels", "retention"): labels}
    )
    return len(locked) == AT_ONCE


def _window_start(tx: Transaction) -> datetime:
    return tx.now - tx.settings.calibration.window
