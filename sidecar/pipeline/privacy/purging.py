"""Erases within one transaction, and keeps what was erased from coming back.

A writer looks for erasures after it has taken its locks, so it sees any that came before.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sidecar.domain.erasure import Kind
from sidecar.domain.feedback import Statement
from sidecar.domain.part import Part
from sidecar.domain.turn import Turn
from sidecar.domain.values import canonical_trace_id
from sidecar.pipeline.context import Work
from sidecar.pipeline.locks import lock_answer_ids, lock_traces
from sidecar.pipeline.variants import forget_variants
from sidecar.store import answers, erasures, feedback, retention, sent_signals, traces

Names = set[tuple[Kind, str]]

AT_ONCE = 100

_KINDS: dict[str, tuple[Kind, ...]] = {
    "answer_id": ("answer",),
    "response_id": ("response",),
    "trace_id": ("trace",),
    "id": ("answer", "response", "trace"),
}


def erased_traces(work: Work, arrivals: Mapping[str, Mapping[str, Part]]) -> set[str]:
    """The traces to drop. One that only now names an erased session is itself erased."""
    sessions = {
        (part.reading.session_id, trace_id)
        for trace_id, parts in arrivals.items()
        for part in parts.values()
        if part.reading and part.reading.session_id
    }
    erased = erasures.erased(work.connection, [*arrivals, *(name for name, _ in sessions)])
    if not erased:
        return set()
    known = {key for key in arrivals if ("trace", key) in erased}
    fresh = {key for name, key in sessions if ("session", name) in erased} - known
    responses: Names = {
        ("response", part.reading.call.response_id)
        for key in fresh
        for part in arrivals[key].values()
        if part.reading and part.reading.call and part.reading.call.response_id
    }
    if fresh:
        forbid(work, responses)
        purge(work, fresh, ())
    work.changes.removed["arrivals", "erasure"] += len(known | fresh)
    return known | fresh


def erased_records(work: Work, turns: Sequence[Turn], stored: Collection[str]) -> set[str]:
    """The ids of the records to drop. Labels that name them are refused from now on."""
    ids = (key for turn in turns for key in (turn.id, turn.trace_id, turn.session_id))
    erased = erasures.erased(work.connection, ids)
    if not erased:
        return set()
    dropped = [
        turn
        for turn in turns
        if {("answer", turn.id), ("trace", turn.trace_id), ("session", turn.session_id)} & erased
    ]
    forbid(work, {name for turn in dropped if turn.id not in stored for name in _names(turn)})
    work.changes.removed["arrivals", "erasure"] += len(dropped)
    return {turn.id for turn in dropped}


def erased_statements(work: Work, statements: Sequence[Statement]) -> set[Statement]:
    def names(said: Statement) -> Names:
        return {
            (kind, canonical_trace_id(said.target) if kind == "trace" else said.target)
            for kind in _KINDS[said.target_kind]
        }

    erased = erasures.erased(work.connection, (key for s in statements for _, key in names(s)))
    return {said for said in statements if names(said) & erased} if erased else set()


def purge(work: Work, trace_ids: Collection[str], answer_ids: Collection[str]) -> None:
    """Erase traces and answers, and each trace that repeats or holds one of those answers."""
    waiting, found = set(trace_ids), set(answer_ids)
    done: set[str] = set()
    while True:
        lock_traces(work, waiting)
        forbid(work, {("trace", key) for key in waiting})
        work.changes.removed["staged_traces", "erasure"] += len(
            traces.take(work.connection, waiting)
        )
        done |= waiting
        found |= erasures.answers_of(work.connection, "trace_id", done, AT_ONCE)
        if not found:
            return
        waiting = {key for kind, key in _delete(work, found) if kind == "trace"} - done
        found = set()


def forbid(work: Work, names: Names) -> None:
    """Note that ids were erased, and drop the labels that wait for them."""
    if not names:
        return
    lock_answer_ids(work, _of(names, "answer", "response"))
    erasures.add(work.connection, names, work.now)
    # A label's `id` waits as it was written.
    targets = {*_of(names, "answer", "response", "trace"), *map(str.upper, _of(names, "trace"))}
    work.changes.removed["labels", "erasure"] += feedback.drop_pending(work.connection, targets)
    sent_signals.drop_waiting(work.connection, targets)


def _delete(work: Work, answer_ids: Collection[str]) -> Names:
    lock_answer_ids(work, answer_ids)
    locked = answers.lock(work.connection, answer_ids)
    names = erasures.other_names(work.connection, answer_ids)
    names |= {name for scored in locked for name in _names(scored.turn)}
    forbid(work, names)
    forget_variants(work, [scored.turn for scored in locked])
    labels = retention.delete(work.connection, locked, refit=locked)
    work.changes.removed.update(
        {("labels", "erasure"): labels, ("answers", "erasure"): len(locked)}
    )
    return names


def _names(turn: Turn) -> Names:
    """A record's trace id is only a link, which other people's records may share."""
    named: dict[Kind, str | None] = {
        "answer": turn.id,
        "response": turn.response_id,
        "trace": None if turn.is_record else turn.trace_id,
    }
    return {(kind, name) for kind, name in named.items() if name}


def _of(names: Names, *kinds: Kind) -> Iterable[str]:
    return [name for kind, name in names if kind in kinds]
