"""Erases within one transaction, and keeps what was erased from coming back.

A writer looks for erasures after it has taken its locks, so it sees any that came before.
"""

from collections.abc import Collection, Mapping, Sequence

from sidecar.answers.context import Transaction
from sidecar.answers.locks import lock_answer_ids, lock_traces
from sidecar.answers.text.paraphrase_retention import forget_variants
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.erasure import Kind, Names, of_kind
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.store import (
    answers,
    erasures,
    feedback,
    past_runs,
    retention,
    sent_signals,
    subjects,
    traces,
)
from sidecar.store.subjects import SubjectLink

AT_ONCE = 100

_KINDS: dict[str, tuple[Kind, ...]] = {
    "answer_id": ("answer",),
    "response_id": ("response",),
    "trace_id": ("trace",),
    "id": ("answer", "response", "trace"),
    "session_id": ("session",),
}


def erased_traces(tx: Transaction, arrivals: Mapping[str, Mapping[str, ParsedSpan]]) -> set[str]:
    """The traces to drop. One that only now names an erased session or user is itself erased.

    The ids of the others are noted, so that each of them can erase its trace.
    """
    seen = {
        SubjectLink(name, ("trace", trace_id))
        for trace_id, parts in arrivals.items()
        for part in parts.values()
        for name in _personal(part)
    }
    erased = erasures.erased(tx.connection, [*arrivals, *(name for (_, name), _ in seen)])
    known = {key for key in arrivals if ("trace", key) in erased}
    fresh = {key for name, (_, key) in seen if name in erased} - known
    dropped = known | fresh
    tx.subject_links.update(each for each in seen if each.target[1] not in dropped)
    responses: Names = {
        ("response", part.reading.call.response_id)
        for key in fresh
        for part in arrivals[key].values()
        if part.reading and part.reading.call and part.reading.call.response_id
    }
    if fresh:
        record_erased_ids(tx, responses)
        purge(tx, fresh, ())
    tx.changes.removed["arrivals", "erasure"] += len(dropped)
    return dropped


def erased_records(tx: Transaction, turns: Sequence[Turn], stored: Collection[str]) -> set[str]:
    """The ids of the records to drop. Labels that name them are refused from now on."""
    named = [
        (turn, {("answer", turn.id), ("trace", turn.trace_id), *_personal(turn)}) for turn in turns
    ]
    erased = erasures.erased(tx.connection, (key for _, names in named for _, key in names))
    dropped = [turn for turn, names in named if names & erased]
    # Of two records with one id the first is stored. `answers` has its session id.
    kept = {turn.id: turn for turn, names in reversed(named) if not names & erased}
    tx.subject_links.update(
        SubjectLink(name, ("answer", key))
        for key, turn in kept.items()
        for name in _personal(turn)
        if key not in stored and name != ("session", turn.session_id)
    )
    record_erased_ids(
        tx, {name for turn in dropped if turn.id not in stored for name in _names(turn)}
    )
    tx.changes.removed["arrivals", "erasure"] += len(dropped)
    return {turn.id for turn in dropped}


def erased_feedback(tx: Transaction, statements: Sequence[FeedbackEvent]) -> set[FeedbackEvent]:
    def names(event: FeedbackEvent) -> Names:
        return {
            (kind, canonical_trace_id(event.target) if kind == "trace" else event.target)
            for kind in _KINDS[event.target_kind]
        }

    erased = erasures.erased(tx.connection, (key for s in statements for _, key in names(s)))
    return {event for event in statements if names(event) & erased} if erased else set()


def purge(
    tx: Transaction, trace_ids: Collection[str], answer_ids: Collection[str]
) -> list[StoredAnswer]:
    """Erase traces and answers, and each trace that repeats or holds one of those answers."""
    gone: list[StoredAnswer] = []
    waiting, found = set(trace_ids), set(answer_ids)
    done: set[str] = set()
    while True:
        lock_traces(tx, waiting)
        record_erased_ids(tx, {("trace", key) for key in waiting})
        tx.changes.removed["staged_traces", "erasure"] += traces.remove(tx.connection, waiting)
        subjects.forget(tx.connection, {("trace", key) for key in waiting})
        done |= waiting
        found |= erasures.answers_of(tx.connection, "trace_id", done, AT_ONCE)
        if not found:
            return gone
        lock_answer_ids(tx, found)
        locked = answers.lock(tx.connection, found)
        waiting = of_kind(_delete(tx, locked), "trace") - done
        gone += locked
        found = set()


def record_erased_ids(tx: Transaction, names: Names) -> None:
    """Note that ids were erased, and drop the labels that wait for them."""
    if not names:
        return
    lock_answer_ids(tx, of_kind(names, "answer", "response"))
    erasures.add(tx.connection, names, tx.now)
    targets = label_targets(names)
    tx.changes.removed["labels", "erasure"] += feedback.drop_pending(tx.connection, targets)
    verdicts = feedback.drop_pending_verdicts(tx.connection, of_kind(names, "session"))
    tx.changes.removed["labels", "erasure"] += verdicts
    sent_signals.drop_waiting(tx.connection, targets)


def label_targets(names: Names) -> set[str]:
    """A label's `id` waits as it was written."""
    upper = map(str.upper, of_kind(names, "trace"))
    return {*of_kind(names, "answer", "response", "trace"), *upper}


def _delete(tx: Transaction, locked: Sequence[StoredAnswer]) -> Names:
    answer_ids = [scored.id for scored in locked]
    names = erasures.other_names(tx.connection, answer_ids)
    names |= {name for scored in locked for name in _names(scored.turn)}
    record_erased_ids(tx, names)
    forget_variants(tx, [scored.turn for scored in locked])
    past_runs.forget(tx.connection, answer_ids, tx.now)
    ids = [(scored.id, scored.turn.trace_id) for scored in locked]
    labels = retention.delete(tx.connection, ids, refit=locked)
    tx.changes.removed.update({("labels", "erasure"): labels, ("answers", "erasure"): len(locked)})
    return names


def _names(turn: Turn) -> Names:
    """A record's trace id is only a link, which other people's records may share."""
    named: dict[Kind, str | None] = {
        "answer": turn.id,
        "response": turn.response_id,
        "trace": None if turn.is_record else turn.trace_id,
    }
    return {(kind, name) for kind, name in named.items() if name}


def _personal(source: ParsedSpan | Turn) -> Names:
    sessions: Names = {("session", key) for key in source.sessions}
    return sessions | {("user", key) for key in source.user_ids}
