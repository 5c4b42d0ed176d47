"""Takes credentials out of what was stored while they were not yet redacted.

The mark `unredacted` is the last time at which one may have come in, and `redacted` is the time
of receipt up to which everything has been gone through.
"""

from datetime import timedelta

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.payloads import without_credentials
from sidecar.answers.text.paraphrase_retention import forget_variants
from sidecar.answers.text.redacting import redact_stored
from sidecar.redaction.redactor import Redactor
from sidecar.store import answers, dead_letters, past_runs, receipts, retention

_AT_ONCE = 200
_LETTERS_AT_ONCE = 20
# What is received just now may not have been committed yet.
_LAG = timedelta(minutes=1)


def redact_backlog(tx: Transaction) -> bool:
    connection, privacy = tx.connection, tx.settings.privacy
    if not privacy.credentials:
        retention.raise_mark(connection, "unredacted", tx.now)
        return False
    last, after = retention.mark(connection, "unredacted"), retention.mark(connection, "redacted")
    if last is None:
        return False
    # Spans that were staged by then become answers later.
    until = min(last + 2 * tx.settings.ingest.revision_window, tx.now - _LAG)
    if after and after >= until:
        return False
    period = receipts.next_period(connection, after, until, _AT_ONCE, _LETTERS_AT_ONCE)
    _redact_answers(tx, period)
    for number, words in receipts.labels_in(connection, period):
        if (redacted := Redactor(privacy.credentials).value(words)) != words:
            receipts.reword_label(connection, number, *redacted)
    for key in receipts.dead_letters_in(connection, period):
        letter = dead_letters.get(connection, key)
        if letter and (masked := without_credentials(letter, privacy)) != letter:
            dead_letters.rewrite(connection, key, masked)
    retention.raise_mark(connection, "redacted", period.until)
    return period.until < until


def _redact_answers(tx: Transaction, period: receipts.Receipts) -> None:
    locked = answers.lock(tx.connection, receipts.answers_in(tx.connection, period))
    pairs = [(old, redact_stored(old, tx.settings.privacy)) for old in locked]
    changed = [(old, new) for old, new in pairs if new != old]
    answers.save(tx.connection, [new for _, new in changed])
    relabelled = [new for old, new in changed if new.true_label != old.true_label]
    answers.save_labels(tx.connection, relabelled, tx.now)
    forget_variants(tx, [old.turn for old, _ in changed])
    past_runs.forget(tx.connection, [old.id for old, _ in changed], tx.now)
