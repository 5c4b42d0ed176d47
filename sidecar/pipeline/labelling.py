"""Takes in feedback, joins it to its answer whenever that comes, and derives the label."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.domain.erasure import ERASED
from sidecar.domain.errors import UnavailableError
from sidecar.domain.feedback import FeedbackResult, Statement
from sidecar.domain.labels import is_repeat, label_of
from sidecar.domain.turn import Turn
from sidecar.domain.values import canonical_trace_id
from sidecar.pipeline import privacy
from sidecar.pipeline.context import Work
from sidecar.pipeline.locks import lock_answer_ids, lock_traces
from sidecar.store import answers, feedback, retention, traces

_COLUMNS = {
    "answer_id": ("id",),
    "response_id": ("response_id",),
    "trace_id": ("trace_id",),
    "id": ("id", "response_id", "trace_id"),
}
_CANDIDATES_SHOWN = 50
_TRACE_ID_LENGTH = 32

_Address = tuple[str, str | None]  # An id, and perhaps a span.


def store_feedback(work: Work, statements: Sequence[Statement]) -> list[FeedbackResult]:
    """One result for each statement. A repeat is acknowledged and changes nothing."""
    # With these held, an answer that is being stored elsewhere is either seen here or sees us.
    lock_traces(work, _targets(statements, "trace_id"))
    lock_answer_ids(work, _targets(statements, "id") | _targets(statements, "response_id"))
    results = _resolve(work, statements)
    answer_ids = {result.answer_id for result in results if result.answer_id}
    locked = {scored.id: scored for scored in answers.lock(work.connection, answer_ids)}
    if len(locked) < len(answer_ids):
        raise UnavailableError("an answer was being revised; send the feedback again")
    results = _within_pending_limit(work, _unless_erased(work, statements, results))
    statements = [
        privacy.storable_statement(work.settings, statement, locked.get(result.answer_id or ""))
        for statement, result in zip(statements, results, strict=True)
    ]
    histories = feedback.histories(work.connection, answer_ids)
    waiting = _waiting(
        work, [s for s, r in zip(statements, results, strict=True) if not r.answer_id]
    )
    fresh: list[tuple[str | None, Statement]] = []
    for statement, result in zip(statements, results, strict=True):
        if result.status == "rejected":
            work.changes.feedback["rejected"] += 1
            continue
        history = histories[result.answer_id] if result.answer_id else waiting[_address(statement)]
        if not is_repeat(statement, history):
            history.append(statement)
            fresh.append((result.answer_id, statement))
            work.changes.feedback[result.status] += 1
    feedback.add(work.connection, fresh, work.now)
    relabel(work, {answer_id for answer_id, _ in fresh if answer_id})
    return results


def join_pending(work: Work, turns: Iterable[Turn]) -> None:
    """Apply the labels that were waiting for these turns."""
    ids = {key for turn in turns for key in (turn.id, turn.trace_id, turn.response_id) if key}
    join_waiting(work, ids)


def join_waiting(work: Work, targets: Collection[str]) -> None:
    """A label whose id proves to name several answers keeps waiting, and expires."""
    # An `id` waits as it was written, since only a trace id may change its case.
    upper = {target.upper() for target in targets if len(target) == _TRACE_ID_LENGTH}
    waiting = feedback.pending(work.connection, {*targets, *upper})
    if waiting:
        results = zip(waiting, _resolve(work, list(waiting.values())), strict=True)
        joined = {number: result.answer_id for number, result in results if result.answer_id}
        feedback.attach(work.connection, joined)
        relabel(work, set(joined.values()))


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


def _unless_erased(
    work: Work, statements: Sequence[Statement], results: list[FeedbackResult]
) -> list[FeedbackResult]:
    pairs = list(zip(statements, results, strict=True))
    erased = privacy.erased_statements(work, [s for s, r in pairs if r.status == "pending"])
    return [FeedbackResult("rejected", reason=ERASED) if s in erased else r for s, r in pairs]


def _targets(statements: Iterable[Statement], column: str) -> set[str]:
    return {_target(s, column) for s in statements if column in _COLUMNS[s.target_kind]}


def _target(statement: Statement, column: str) -> str:
    return canonical_trace_id(statement.target) if column == "trace_id" else statement.target


def _resolve(work: Work, statements: Sequence[Statement]) -> list[FeedbackResult]:
    found = {
        column: answers.ids_by(work.connection, column, _targets(statements, column))
        for column in _COLUMNS["id"]
    }

    by_span = _by_span(work, [statement for statement in statements if statement.span_id])

    def candidates(statement: Statement) -> set[str]:
        if (span := (_target(statement, "trace_id"), statement.span_id)) in by_span:
            return by_span[span]
        for column in _COLUMNS[statement.target_kind]:
            if ids := found[column].get(_target(statement, column)):
                return ids
        return set()

    return [_result(statement, candidates(statement)) for statement in statements]


def _by_span(work: Work, statements: Sequence[Statement]) -> dict[_Address, set[str]]:
    """A call that is not assembled yet has no answer, even if an earlier turn of its trace has."""
    trace_ids = _targets(statements, "trace_id")
    if not trace_ids:
        return {}
    found: dict[_Address, set[str]] = {
        (trace.trace_id, part.id): set()
        for trace in traces.load(work.connection, trace_ids).values()
        for part in trace.parts
        if trace.waiting and part.reading and part.reading.call
    }
    for span, answer_id in answers.holders(work.connection, trace_ids).items():
        found[span] = {answer_id}
    return found


def _result(statement: Statement, candidates: set[str]) -> FeedbackResult:
    shown = sorted(candidates)[:_CANDIDATES_SHOWN]
    if len(shown) > 1:
        reason = f"{statement.target} has {len(candidates)} answers; send one of their ids"
        return FeedbackResult("rejected", reason=reason, candidates=tuple(shown))
    return FeedbackResult("applied", shown[0]) if shown else FeedbackResult("pending")


def _within_pending_limit(work: Work, results: list[FeedbackResult]) -> list[FeedbackResult]:
    limit = work.settings.feedback.max_pending
    asked = sum(result.status == "pending" for result in results)
    if not asked or feedback.count_pending(work.connection) + asked <= limit:
        return results
    reason = f"no such answer, and only {limit} labels may wait ([feedback] max_pending)"
    full = FeedbackResult("rejected", reason=reason)
    return [full if result.status == "pending" else result for result in results]


def _address(statement: Statement) -> _Address:
    return statement.target, statement.span_id


def _waiting(work: Work, statements: Sequence[Statement]) -> dict[_Address, list[Statement]]:
    """What already waits at the address of each of these statements."""
    waiting: dict[_Address, list[Statement]] = defaultdict(list)
    targets = {statement.target for statement in statements}
    for statement in feedback.pending(work.connection, targets).values() if targets else ():
        waiting[_address(statement)].append(statement)
    return waiting
