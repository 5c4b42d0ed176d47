"""The steps of retention that remove answers' text. Most answers only lose a row, unread."""

from collections.abc import Callable, Collection, Sequence

from sidecar.answers.context import Transaction
from sidecar.answers.feedback import labelling
from sidecar.answers.locks import lock_traces
from sidecar.answers.settling import give_up
from sidecar.answers.text.paraphrase_retention import forget_variants_of
from sidecar.ingest.staged_retention import unstage
from sidecar.store import (
    answers,
    conversations,
    feedback,
    groups,
    past_runs,
    receipts,
    retention,
    shared_texts,
    texts,
    traces,
)
from sidecar.store.retention import AgedAnswer
from sidecar.store.stripping import EXPIRED, NOT_STORED, is_class_name, without_text
from sidecar.store.texts import TextEntry

AT_ONCE = 2000
_BYTES_AT_ONCE = 128 * 2**20
# Of those that have to be read and written again.
_REWRITES_AT_ONCE = 200
_REWRITTEN_BYTES_AT_ONCE = 16 * 2**20


def expire_text(tx: Transaction) -> bool:
    due = texts.oldest(tx.connection, tx.now - tx.settings.privacy.text_period, AT_ONCE)
    return len(_expire(tx, due)) < len(due) or len(due) == AT_ONCE


def expire_early_text(tx: Transaction) -> bool:
    """Text that had waited in staged spans, and so is older than its answer."""
    ids = receipts.early_before(tx.connection, tx.now - tx.settings.privacy.text_period, AT_ONCE)
    if not ids:
        return False
    due = texts.entries(tx.connection, ids)
    gone = _expire(tx, due)
    receipts.forget_early(tx.connection, set(ids) - {each.answer_id for each in due})
    # The later turns that read it know only when its answer was received.
    anchors = [(ref, None) for ref in conversations.refs(tx.connection, gone) if ref.session_id]
    reach = tx.settings.history.earlier_turns
    near = conversations.around(tx.connection, "session_id", anchors, reach)
    _forget_borrowed(tx, answers.lock_ids(tx.connection, {ref.id for ref in near}))
    return len(gone) < len(due) or len(ids) == AT_ONCE


def expire_borrowed_text(tx: Transaction) -> bool:
    """A later prompt was received anew, but what a signal took from a stored turn was not."""
    due = texts.borrowed_before(tx.connection, tx.now - tx.settings.privacy.text_period, AT_ONCE)
    _forget_borrowed(tx, answers.lock_ids(tx.connection, due))
    return len(due) == AT_ONCE


def drop_settled_text(tx: Transaction) -> bool:
    """In the no-text mode an answer loses its text as it settles. Its spans and labels follow."""
    due = texts.oldest(tx.connection, tx.now, AT_ONCE, only_settled=True)
    gone = _remove_text(tx, due, NOT_STORED, lambda _: True)
    tx.changes.removed["text", "store_text"] += len(gone)
    return len(gone) < len(due) or len(due) == AT_ONCE


def delete_unused_text(tx: Transaction) -> bool:
    """Shared text goes after the last answer that has it."""
    return shared_texts.delete_unused(tx.connection, AT_ONCE)


def _expire(tx: Transaction, due: Sequence[TextEntry]) -> list[str]:
    setting = tx.settings.privacy.keep_class_names
    gone = _remove_text(tx, due, EXPIRED, lambda entry: entry.with_class_names != setting)
    past_runs.forget(tx.connection, gone, tx.now)
    tx.changes.removed["text", "retention"] += len(gone)
    return gone


def _forget_borrowed(tx: Transaction, locked: Collection[str]) -> None:
    """A past run hashes the words of the stored turns that were read for it."""
    past_runs.forget(tx.connection, texts.forget_borrowed(tx.connection, locked), tx.now)


def _remove_text(
    tx: Transaction,
    due: Sequence[TextEntry],
    why: str,
    needs_rewrite: Callable[[TextEntry], bool],
) -> list[str]:
    """Gives the answers that it got to."""
    ids, to_rewrite = _batch(due, needs_rewrite)
    if not ids:
        return []
    connection = tx.connection
    trace_ids = retention.traces_of(connection, ids)
    staged = traces.existing(connection, trace_ids)
    lock_traces(tx, staged)
    locked = retention.lock(connection, ids)
    if not traces.existing(connection, trace_ids) <= staged:
        return []  # Spans have just come, and their trace has to be locked before its answers.
    forget_variants_of(tx, ids)
    _rewrite(tx, to_rewrite | {each.id for each in locked if each.settle_by}, why)
    texts.remove(connection, ids)
    _forget_classes(tx, locked)
    receipts.forget_early(connection, ids)
    labelling.relabel(tx, {key for _, key, _ in feedback.worded(connection, ids)})
    groups.touch(connection, [each for each in locked if each.label is not None])
    if staged:
        unstage(tx, staged, answers.get_many(connection, ids, "facts"))
    return ids


def _batch(
    due: Sequence[TextEntry], needs_rewrite: Callable[[TextEntry], bool]
) -> tuple[list[str], set[str]]:
    """The first ones, as many as one transaction should take, and those of them to rewrite."""
    ids, to_rewrite = [], set()
    room, room_to_rewrite = _BYTES_AT_ONCE, _REWRITTEN_BYTES_AT_ONCE
    for entry in due:
        ids.append(entry.answer_id)
        room -= entry.size
        if entry.size and needs_rewrite(entry):
            to_rewrite.add(entry.answer_id)
            room_to_rewrite -= entry.size
        if min(room, room_to_rewrite) <= 0 or len(to_rewrite) == _REWRITES_AT_ONCE:
            break
    return ids, to_rewrite


def _rewrite(tx: Transaction, ids: Collection[str], why: str) -> None:
    """For those whose facts are not yet what is to remain. A job cannot go on without the text."""
    locked = answers.get_many(tx.connection, ids, "turn")
    if waiting := [scored.id for scored in locked if scored.settle_by]:
        whole = answers.get_many(tx.connection, waiting)
        tx.changes.jobs["expired"] += sum(scored.status == "resampling" for scored in whole)
        give_up(tx, whole, why)
        locked = answers.get_many(tx.connection, ids, "turn")
    answers.save(tx.connection, [without_text(each, why, tx.settings.privacy) for each in locked])


def _forget_classes(tx: Transaction, locked: Sequence[AgedAnswer]) -> None:
    names = {each.predicted_class for each in locked if each.predicted_class}
    if tx.settings.privacy.keep_class_names:
        names = {name for name in names if not is_class_name(name)}
    retention.forget_classes(tx.connection, [e.id for e in locked if e.predicted_class in names])
