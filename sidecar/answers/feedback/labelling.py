"""Takes in feedback, joins it to its answer whenever that comes, and derives the label."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.feedback import addressing, own_signals
from sidecar.answers.text.storable import storable_feedback
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.feedback import AnswerAddress, FeedbackEvent, FeedbackResult
from sidecar.domain.labels import completed, is_repeat, label_of
from sidecar.domain.turn import Turn
from sidecar.store import answers, feedback


def store_feedback(tx: Transaction, statements: Sequence[FeedbackEvent]) -> list[FeedbackResult]:
    """One result for each statement about an answer. A repeat changes nothing."""
    results, locked = addressing.lock_addressed(tx, [each.address for each in statements])
    results = [
        _missing_step(statement, locked.get(result.answer_id or "")) or result
        for statement, result in zip(statements, results, strict=True)
    ]
    results = within_pending_limit(tx, results)
    statements = [
        storable_feedback(tx.settings, statement, locked.get(result.answer_id or ""))
        for statement, result in zip(statements, results, strict=True)
    ]
    histories = feedback.histories(tx.connection, list(locked))
    waiting = _waiting(tx, [s for s, r in zip(statements, results, strict=True) if not r.answer_id])
    fresh: list[tuple[str | None, FeedbackEvent]] = []
    for statement, result in zip(statements, results, strict=True):
        if result.status == "rejected":
            tx.changes.feedback["rejected"] += 1
            continue
        history = histories[result.answer_id] if result.answer_id else waiting[statement.address]
        statement = completed(statement, history)
        if not is_repeat(statement, history):
            history.append(statement)
            fresh.append((result.answer_id, statement))
            tx.changes.feedback[result.status] += 1
    feedback.add(tx.connection, fresh, tx.now)
    relabel(tx, {answer_id for answer_id, _ in fresh if answer_id})
    return results


def join_pending(tx: Transaction, turns: Iterable[Turn]) -> None:
    """Apply the labels that were waiting for these turns."""
    _join_labels(tx, addressing.ids_of(turns))


def join_waiting(tx: Transaction, targets: Collection[str]) -> None:
    """Apply the labels and the signals that wait for these ids of stored answers."""
    if targets:
        _join_labels(tx, targets)
        own_signals.join_waiting(tx, targets)


def _join_labels(tx: Transaction, targets: Collection[str]) -> None:
    """A label whose id proves to name several answers keeps waiting, and expires."""
    waiting = feedback.pending(tx.connection, addressing.as_written(targets))
    if waiting:
        results = addressing.resolve(tx, [each.address for each in waiting.values()])
        pairs = zip(waiting, results, strict=True)
        joined = {number: result.answer_id for number, result in pairs if result.answer_id}
        feedback.attach(tx.connection, joined)
        relabel(tx, set(joined.values()))


def set_aside(tx: Transaction, answer_id: str) -> None:
    """For a reply that proved not to be the answer: what was said of it counts no more."""
    feedback.set_aside(tx.connection, answer_id)
    own_signals.set_aside(tx, answer_id)


def relabel(tx: Transaction, answer_ids: Collection[str]) -> None:
    """Bring answers' labels in step with their histories."""
    locked = answers.lock(tx.connection, answer_ids)
    _remove_words(tx, [scored for scored in locked if scored.turn.text_removed])
    histories = feedback.histories(tx.connection, answer_ids)
    changed = []
    for scored in locked:
        label, true_label = label_of(histories[scored.id])
        if (label, true_label) != (scored.label, scored.true_label):
            changed.append(replace(scored, label=label, true_label=true_label))
        if label != scored.label:
            tx.changes.labelled.append(changed[-1])
    answers.save_labels(tx.connection, changed, tx.now)


def _remove_words(tx: Transaction, bare: Sequence[StoredAnswer]) -> None:
    """Comments and true labels may quote the text that these answers have lost."""
    by_id = {scored.id: scored for scored in bare}
    changed = {
        number: new
        for number, answer_id, old in (feedback.worded(tx.connection, by_id) if bare else ())
        if (new := storable_feedback(tx.settings, old, by_id[answer_id])) != old
    }
    feedback.reword(tx.connection, changed)


def _missing_step(statement: FeedbackEvent, scored: StoredAnswer | None) -> FeedbackResult | None:
    """Late spans may still add steps to an answer that is not whole."""
    steps = len(scored.turn.steps) if scored and scored.status != "incomplete" else 0
    if not steps or statement.turns_ago or (statement.step or 0) < steps:
        return None
    reason = f"the answer has no step {statement.step}: its steps are 0 to {steps - 1}"
    return FeedbackResult("rejected", reason=reason)


def within_pending_limit(tx: Transaction, results: list[FeedbackResult]) -> list[FeedbackResult]:
    limit = tx.settings.feedback.max_pending
    asked = sum(result.status == "pending" for result in results)
    if not asked or feedback.count_pending(tx.connection) + asked <= limit:
        return results
    reason = f"no such answer, and only {limit} labels may wait ([feedback] max_pending)"
    full = FeedbackResult("rejected", reason=reason)
    return [full if result.status == "pending" else result for result in results]


def _waiting(
    tx: Transaction, statements: Sequence[FeedbackEvent]
) -> dict[AnswerAddress, list[FeedbackEvent]]:
    """What already waits at the address of each of these statements."""
    waiting: dict[AnswerAddress, list[FeedbackEvent]] = defaultdict(list)
    targets = {statement.target for statement in statements}
    for statement in feedback.pending(tx.connection, targets).values() if targets else ():
        waiting[statement.address].append(statement)
    return waiting
