"""Erases within one transaction, and keeps what was erased from coming back.

A writer looks for erasures after it has taken its locks, so it sees any that came before.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sidecar.domain.answer import Scored
from sidecar.domain.erasure import Kind, Names, of_kind
from sidecar.domain.feedback import Statement
from sidecar.domain.part import Part
from sidecar.domain.turn import Turn
from sidecar.domain.values import canonical_trace_id
from sidecar.pipeline.context import Work
from sidecar.pipeline.locks import lock_answer_ids, lock_traces
from sidecar.pipeline.variants import forget_variants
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
from sidecar.store.subjects import Sighting

AT_ONCE = 100

_KINDS: dict[str, tuple[Kind, ...]] = {
    "answer_id": ("answer",),
    "response_id": ("response",),
    "trace_id": ("trace",),
    "id": ("answer", "response", "trace"),
}


def erased_traces(work: Work, arrivals: Mapping[str, Mapping[str, Part]]) -> set[str]:
    """The traces to drop. One that only now names an erased session or user is itself erased.

    The ids of the others are noted, so that each of them can erase its trace.
    """
    seen = {
        Sighting(name, ("trace", trace_id))
        for trace_id, parts in arrivals.items()
        for part in parts.values()
        for name in _personal(part)
    }
    erased = erasures.erased(work.connection, [*arrivals, *(name for (_, name), _ in seen)])
    known = {key for key in arrivals if ("trace", key) in erased}
    fresh = {key for name, (_, key) in seen if name in erased} - known
    dropped = known | fresh
    _note(work, (each for each in seen if each.target[1] not in dropped))
    responses: Names = {
        ("response", part.reading.call.response_id)
        for key in fresh
        for part in arrivals[key].values()
        if part.reading and part.reading.call and part.reading.call.response_id
    }
    if fresh:
        forbid(work, responses)
        purge(work, fresh, ())
    work.changes.removed["arrivals", "erasure"] += len(dropped)
    return dropped


def erased_records(work: Work, turns: Sequence[Turn], stored: Collection[str]) -> set[str]:
    """The ids of the records to drop. Labels that name them are refused from now on."""
    named = [
        (turn, {("answer", turn.id), ("trace", turn.trace_id), *_personal(turn)}) for turn in turns
    ]
    erased = erasures.erased(work.connection, (key for _, names in named for _, key in names))
    dropped = [turn for turn, names in named if names & erased]
    # Of two records with one id the first is stored. `answers` has its session id.
    kept = {turn.id: turn for turn, names in reversed(named) if not names & erased}
    _note(
        work,
        (
            Sighting(name, ("answer", key))
            for key, turn in kept.items()
            for name in _personal(turn)
            if key not in stored and name != ("session", turn.session_id)
        ),
    )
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


def purge(work: Work, trace_ids: Collection[str], answer_ids: Collection[str]) -> list[Scored]:
    """Erase traces and answers, and each trace that repeats or holds one of those answers."""
    gone: list[Scored] = []
    waiting, found = set(trace_ids), set(answer_ids)
    done: set[str] = set()
    while True:
        lock_traces(work, waiting)
        forbid(work, {("trace", key) for key in waiting})
        work.changes.removed["staged_traces", "erasure"] += len(
            traces.take(work.connection, waiting)
        )
        subjects.forget(work.connection, {("trace", key) for key in waiting})
        done |= waiting
        found |= erasures.answers_of(work.connection, "trace_id", done, AT_ONCE)
        if not found:
            return gone
        lock_answer_ids(work, found)
        locked = answers.lock(work.connection, found)
        waiting = of_kind(_delete(work, locked), "trace") - done
        gone += locked
        found = set()


def forbid(work: Work, names: Names) -> None:
    """Note that ids were erased, and drop the labels that wait for them."""
    if not names:
        return
    lock_answer_ids(work, of_kind(names, "answer", "response"))
    erasures.add(work.connection, names, work.now)
    targets = label_targets(names)
    work.changes.removed["labels", "erasure"] += feedback.drop_pending(work.connection, targets)
    sent_signals.drop_waiting(work.connection, targets)


def label_targets(names: Names) -> set[str]:
    """A label's `id` waits as it was written."""
    upper = map(str.upper, of_kind(names, "trace"))
    return {*of_kind(names, "answer", "response", "trace"), *upper}


def _delete(work: Work, locked: Sequence[Scored]) -> Names:
    answer_ids = [scored.id for scored in locked]
    names = erasures.other_names(work.connection, answer_ids)
    names |= {name for scored in locked for name in _names(scored.turn)}
    forbid(work, names)
    forget_variants(work, [scored.turn for scored in locked])
    past_runs.forget(work.connection, answer_ids, work.now)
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


def _personal(source: Part | Turn) -> Names:
    sessions: Names = {("session", key) for key in source.sessions}
    return sessions | {("user", key) for key in source.user_ids}


def _note(work: Work, seen: Iterable[Sighting]) -> None:
    subjects.add(work.connection, seen, work.now + 2 * work.settings.ingest.revision_window)
