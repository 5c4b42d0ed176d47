"""Joins the spans of a trace through the database, whichever replica and batch they came in.

Spans wait in staging, where they are only appended. A finished trace leaves staging, or never
enters it: its answer keeps an outline, from which the spans are rebuilt if a late one comes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from sidecar.answers.context import Context, Transaction
from sidecar.answers.feedback import labelling
from sidecar.answers.locks import lock_traces
from sidecar.answers.revising import AnswerChanges, AssembledTrace
from sidecar.answers.text.purging import erased_traces
from sidecar.answers.text.storable import redacted_parts
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import DeadlockError, TooLargeError
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.ingest import joining
from sidecar.ingest.joining import SHORT_TRACE, GrowingTrace
from sidecar.ingest.staged_retention import date_text, unstage, unstage_answered
from sidecar.store import answers, traces
from sidecar.store.answers import AnswerSize
from sidecar.store.stripping import repeated_erased
from sidecar.store.traces import TraceState
from sidecar.traces import assemble, assemble_closed, timed
from sidecar.traces.outline import pack_in
from sidecar.traces.packing import links_in, unpack

# Each trace takes about three locks, and PostgreSQL's lock table is small and shared.
TRACES_AT_ONCE = 128
# The stored bytes that a transaction may read back. Only one thread at a time may read the larger
# amount, or a single trace that is larger still.
_READ_FREELY, _READ_IN_TURN = 2**20, 4 * 2**20

_Arrivals = dict[str, dict[str, ParsedSpan]]


class _ReadLimit:
    """Says which traces one transaction reads. The others are `left` for the next."""

    def __init__(self, in_turn: bool) -> None:
        self.left: list[str] = []
        self._room = _READ_IN_TURN if in_turn else _READ_FREELY
        self._takes_any = in_turn

    def admits(self, trace_id: str, size: int) -> bool:
        if fits := size <= self._room or self._takes_any:
            self._room, self._takes_any = self._room - size, False
        else:
            self.left.append(trace_id)
        return fits


def store_parts(context: Context, parts: Iterable[ParsedSpan]) -> dict[str, TooLargeError]:
    """Stage spans, and score the turns that have ended. Gives the refused traces by id."""
    by_trace: _Arrivals = {}
    for part in redacted_parts(context, parts):
        by_trace.setdefault(part.trace_id, {})[part.id] = part
    trace_ids = _worth_keeping(context, by_trace)
    refused: dict[str, TooLargeError] = {}
    for start in range(0, len(trace_ids), TRACES_AT_ONCE):
        chunk = trace_ids[start : start + TRACES_AT_ONCE]
        left = _store(context, {key: by_trace[key] for key in chunk}, refused, in_turn=False)
        while left:
            with context.in_flight.long_traces():
                left = _store(context, {key: by_trace[key] for key in left}, refused, in_turn=True)
    return refused


def score_quiet(tx: Transaction, trace_ids: Sequence[str], since: datetime, closing: bool) -> bool:
    """Score traces as they are. Closing also stores their unfinished turns, and drops the spans.

    Says whether some were left, since together they are too large.
    """
    lock_traces(tx, trace_ids)
    limit, states = _ReadLimit(in_turn=True), traces.lock_states(tx.connection, trace_ids)
    # Every replica sweeps, and the one that held the lock before may have scored them.
    quiet = [
        GrowingTrace(replace(state, waiting=False), due=True)
        for key, state in states.items()
        if state.updated_at <= since and (closing or state.waiting)
    ]
    _score(tx, _read(tx, quiet, limit), closing)
    return bool(limit.left)


def _worth_keeping(context: Context, by_trace: _Arrivals) -> list[str]:
    """Most spans of a busy topic have no model call and no id in their trace, and take no lock."""
    kept = {
        key
        for key, parts in by_trace.items()
        if any(part.relevant or part.identifies for part in parts.values())
    }
    others = [key for key in by_trace if key not in kept]
    if others:
        with context.database.read() as connection:
            # In this order, since a trace moves from the first to the second.
            kept |= traces.existing(connection, others)
            kept |= {each.trace_id for each in answers.sizes_by_trace(connection, others)}
    return [key for key in by_trace if key in kept]


def _store(
    context: Context, arrivals: _Arrivals, refused: dict[str, TooLargeError], in_turn: bool
) -> list[str]:
    """One transaction. Gives the traces that it left for a later one."""
    limit = _ReadLimit(in_turn)
    try:
        with context.transaction() as tx:
            lock_traces(tx, arrivals)
            for trace_id in erased_traces(tx, arrivals):
                del arrivals[trace_id]
            grown = []
            for trace in _grown(tx, arrivals, limit):
                if error := joining.excess(trace, tx.settings.ingest):
                    refused[trace.state.trace_id] = error
                else:
                    grown.append(trace)
            _score(tx, _read(tx, grown, limit), closing=False)
    except DeadlockError:  # Only `_displaced` takes locks out of order, and the other has won.
        if in_turn:
            raise
        return list(arrivals)
    return limit.left


def _grown(tx: Transaction, arrivals: _Arrivals, limit: _ReadLimit) -> list[GrowingTrace]:
    """The traces to which these arrivals add something."""
    states = traces.lock_states(tx.connection, list(arrivals))
    unstaged = [key for key in arrivals if key not in states]
    outlined = _outlined(tx, unstaged, limit)
    grown = _continued(tx, states, arrivals)
    for key in (key for key in unstaged if key not in limit.left):
        state, earlier = outlined.get(key) or (TraceState(key, tx.now, tx.now), [])
        new: Sequence[ParsedSpan] = _new(arrivals[key], {part.id for part in earlier})
        if not any(part.relevant for part in new):
            new = joining.worth_adding(earlier, new)
        if new:
            grown.append(
                joining.begun(state, earlier, new, tx.now, tx.settings.privacy.credentials)
            )
    return grown


def _continued(
    tx: Transaction, states: dict[str, TraceState], arrivals: _Arrivals
) -> list[GrowingTrace]:
    indexes = traces.indexes(tx.connection, list(states))
    news: dict[str, Sequence[ParsedSpan]]
    news = {key: _new(arrivals[key], index.span_ids) for key, index in indexes.items()}
    plain = [
        key
        for key, new in news.items()
        if new and states[key].size <= SHORT_TRACE and not any(part.relevant for part in new)
    ]
    for key, pack in traces.packs(tx.connection, plain, with_values=False).items():
        news[key] = joining.worth_adding(links_in(pack), news[key])
    return [
        joining.continued(states[key], indexes[key], new, tx.now)
        for key, new in news.items()
        if new
    ]


def _new(arrived: dict[str, ParsedSpan], known: Collection[str]) -> list[ParsedSpan]:
    return [part for key, part in arrived.items() if key not in known]


def _outlined(
    tx: Transaction, trace_ids: Sequence[str], limit: _ReadLimit
) -> dict[str, tuple[TraceState, list[ParsedSpan]]]:
    """The spans that answers stand in for, by trace."""
    found: dict[str, list[AnswerSize]] = defaultdict(list)
    for each in answers.sizes_by_trace(tx.connection, trace_ids):
        found[each.trace_id].append(each)
    fitting = (v for key, v in found.items() if limit.admits(key, sum(each.size for each in v)))
    ids = [each.id for sizes in fitting for each in sizes]
    rebuilt = (_rebuilt(tx, scored) for scored in answers.get_many(tx.connection, ids))
    return {each[0].trace_id: each for each in rebuilt if each}


def _rebuilt(tx: Transaction, scored: StoredAnswer) -> tuple[TraceState, list[ParsedSpan]] | None:
    found = pack_in(scored.turn, since=tx.now - tx.settings.ingest.revision_window)
    if found is None:
        return None
    pack, updated_at = found
    return TraceState(scored.turn.trace_id or "", scored.received_at, updated_at), unpack(pack)


def _read(tx: Transaction, grown: list[GrowingTrace], limit: _ReadLimit) -> list[GrowingTrace]:
    """Reads the staged spans of those that need them, and leaves out any that do not fit."""
    kept = [t for t in grown if not t.needs_reading or limit.admits(t.state.trace_id, t.state.size)]
    unread = {trace.state.trace_id: trace for trace in kept if trace.needs_reading}
    for key, pack in traces.packs(tx.connection, list(unread)).items():
        unread[key].take_in(pack, tx.settings.privacy.credentials)
    return kept


def _score(tx: Transaction, grown: list[GrowingTrace], closing: bool) -> None:
    """Staging is written before the answers, since labels that wait are placed by it."""
    due = [trace for trace in grown if trace.due]
    changes = AnswerChanges(tx, [_assembled(tx, trace, closing) for trace in due], closing)
    held = {trace.state.trace_id for trace in grown}
    displaced = _displaced(tx, [s for s in changes.displaced if s.turn.trace_id not in held])
    grown = grown + displaced
    done = {trace.state.trace_id for trace in due} if closing else changes.outlined
    rewritten = (t for t in grown if t.is_rewritten or (t.is_staged and t.state.trace_id in done))
    traces.remove(tx.connection, [trace.state.trace_id for trace in rewritten])
    traces.write(tx.connection, [t.appended() for t in grown if t.state.trace_id not in done])
    if due:
        changes.save()
        stored = changes.stored.values()
        labelling.join_waiting(tx, {s.turn.trace_id for s in stored if s.turn.trace_id})
        date_text(tx, (trace.state for trace in due), stored)
        unstage(tx, [t.state.trace_id for t in due + displaced], [*stored, *tx.changes.new])
        if cleared := {s.turn.trace_id for s in stored if repeated_erased(s.turn)}:
            unstage_answered(tx, held & cleared)


def _assembled(tx: Transaction, trace: GrowingTrace, closing: bool) -> AssembledTrace:
    state, parts = trace.state, trace.parts or ()
    turns = [timed(turn, tx.now) for turn in (assemble_closed if closing else assemble)(parts)]
    finished = (state.has_root or not state.has_readings) and all(turn.replied for turn in turns)
    trace.state = replace(state, finished=finished)
    pack = trace.pack if finished and not closing else None
    return AssembledTrace(state.trace_id, parts, turns, pack, state.updated_at)


def _displaced(tx: Transaction, displaced: Sequence[StoredAnswer]) -> list[GrowingTrace]:
    """An answer that gives way to another trace's view of its call hands its spans back."""
    rebuilt = [each for scored in displaced if (each := _rebuilt(tx, scored))]
    if not rebuilt:
        return []
    trace_ids = [state.trace_id for state, _ in rebuilt]
    lock_traces(tx, trace_ids)
    staged = traces.existing(tx.connection, trace_ids)
    grown = [
        joining.begun(state, (), parts, state.updated_at, ())
        for state, parts in rebuilt
        if state.trace_id not in staged
    ]
    for trace in grown:
        trace.state = replace(trace.state, finished=True)
    return grown
