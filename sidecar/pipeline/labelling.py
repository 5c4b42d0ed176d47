"""Takes in feedback, joins it to its answer whenever that comes, and derives the label."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.domain.feedback import Address, FeedbackResult, Statement
from sidecar.domain.labels import is_repeat, label_of
from sidecar.domain.turn import Turn
from sidecar.pipeline import addressing, own_signals, privacy
from sidecar.pipeline.context import Work
from sidecar.store import answers, feedback, retention


def store_feedback(work: Work, statements: Sequence[Statement]) -> list[FeedbackResult]:
    """One result for each statement. A repeat is acknowledged and changes nothing."""
    results, locked = addressing.lock_addressed(work, [each.address for each in statements])
    results = _within_pending_limit(work, results)
    statements = [
        privacy.storable_statement(work.settings, statement, locked.get(result.answer_id or ""))
        for statement, result in zip(statements, results, strict=True)
    ]
    histories = feedback.histories(work.connection, list(locked))
    waiting = _waiting(
        work, [s for s, r in zip(statements, results, strict=True) if not r.answer_id]
    )
    fresh: list[tuple[str | None, Statement]] = []
    for statement, result in zip(statements, results, strict=True):
        if result.status == "rejected":
            work.changes.feedback["rejected"] += 1
            continue
        history = histories[result.answer_id] if result.answer_id else waiting[statement.address]
        if not is_repeat(statement, history):
            history.append(statement)
            fresh.append((result.answer_id, statement))
            work.changes.feedback[result.status] += 1
    feedback.add(work.connection, fresh, work.now)
    relabel(work, {answer_id for answer_id, _ in fresh if answer_id})
    return results


def join_pending(work: Work, turns: Iterable[Turn]) -> None:
    """Apply the labels that were waiting for these turns."""
    _join_labels(work, addressing.ids_of(turns))


def join_waiting(work: Work, targets: Collection[str]) -> None:
    """Apply the labels and the signals that wait for these ids of stored answers."""
    if targets:
        _join_labels(work, targets)
        own_signals.join_waiting(work, targets)


def _join_labels(work: Work, targets: Collection[str]) -> None:
    """A label whose id proves to name several answers keeps waiting, and expires."""
    waiting = feedback.pending(work.connection, addressing.as_written(targets))
    if waiting:
        results = addressing.resolve(work, [each.address for each in waiting.values()])
        pairs = zip(waiting, results, strict=True)
        joined = {number: result.answer_id for number, result in pairs if result.answer_id}
        feedback.attach(work.connection, joined)
        relabel(work, set(joined.values()))


def set_aside(work: Work, answer_id: str) -> None:
    """For a reply that proved not to be the answer: what was said of it counts no more."""
    feedback.set_aside(work.connection, answer_id)
    own_signals.set_aside(work, answer_id)


def relabel(work: Work, answer_ids: Collection[str]) -> None:
    """Bring answers' labels in step with their histories."""
    locked = answers.lock(work.connection, answer_ids)
    _remove_words(work, [scored for scored in locked if scored.turn.text_removed])
    histories = feedback.histories(work.connection, answer_ids)
    changed = []
    for scored in locked:
        label, true_label = label_of(histories[scored.id])
        if (label, true_label) != (scored.label, scored.true_label):
            changed.append(replace(scored, label=label, true_label=true_label))
        if label != scored.label:
            work.changes.labelled.append(changed[-1])
    answers.save_labels(work.connection, changed, work.now)
    retention.release(work.connection, [scored.id for scored in changed if scored.label is None])


def _remove_words(work: Work, bare: Sequence[Scored]) -> None:
    """Comments and true labels may quote the text that these answers have lost."""
    by_id = {scored.id: scored for scored in bare}
    changed = {
        number: new
        for number, answer_id, old in (feedback.worded(work.connection, by_id) if bare else ())
        if (new := privacy.storable_statement(work.settings, old, by_id[answer_id])) != old
    }
    feedback.reword(work.connection, changed)


def _within_pending_limit(work: Work, results: list[FeedbackResult]) -> list[FeedbackResult]:
    limit = work.settings.feedback.max_pending
    asked = sum(result.status == "pending" for result in results)
    if not asked or feedback.count_pending(work.connection) + asked <= limit:
        return results
    reason = f"no such answer, and only {limit} labels may wait ([feedback] max_pending)"
    full = FeedbackResult("rejected", reason=reason)
    return [full if result.status == "pending" else result for result in results]


def _waiting(work: Work, statements: Sequence[Statement]) -> dict[Address, list[Statement]]:
    """What already waits at the address of each of these statements."""
    waiting: dict[Address, list[Statement]] = defaultdict(list)
    targets = {statement.target for statement in statements}
    for statement in feedback.pending(work.connection, targets).values() if targets else ():
        waiting[statement.address].append(statement)
    return waiting
