"""Joins the parts of a trace through the database, whichever replica and batch they came in."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from sidecar.answers.context import Context, Transaction
from sidecar.answers.feedback import labelling, own_signals
from sidecar.answers.locks import lock_answer_ids, lock_traces
from sidecar.answers.revisions import carried_over
from sidecar.answers.saving import save_answers
from sidecar.answers.text.purging import erased_traces
from sidecar.answers.text.storable import redacted_parts
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import TooLargeError
from sidecar.domain.evidence import Evidence
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.ingest.reconciling import Reconciler
from sidecar.ingest.staged_retention import date_text, unstage
from sidecar.redaction.copies import with_copies_redacted
from sidecar.store import answers, feedback, jobs, links, past_runs, traces
from sidecar.store.traces import StagedTrace
from sidecar.traces import assemble, assemble_closed, timed, with_ids

# Each trace takes about three locks, and PostgreSQL's lock table is small and shared.
TRACES_AT_ONCE = 128

_Assembled = list[tuple[StagedTrace, list[Turn]]]


def store_parts(context: Context, parts: Iterable[ParsedSpan]) -> dict[str, TooLargeError]:
    """Stage parts, and score the traces whose root has come. Gives the refused traces by id."""
    by_trace: dict[str, dict[str, ParsedSpan]] = {}
    for part in redacted_parts(context, parts):
        by_trace.setdefault(part.trace_id, {})[part.id] = part
    trace_ids = _worth_keeping(context, by_trace)
    refused: dict[str, TooLargeError] = {}
    for start in range(0, len(trace_ids), TRACES_AT_ONCE):
        chunk = {key: by_trace[key] for key in trace_ids[start : start + TRACES_AT_ONCE]}
        with context.transaction() as tx:
            refused |= _stage(tx, chunk)
    return refused


def score_quiet(tx: Transaction, trace_ids: Sequence[str], since: datetime, closing: bool) -> None:
    """Score traces as they are. Closing also stores their unfinished turns, and drops the parts."""
    lock_traces(tx, trace_ids)
    staged = traces.load(tx.connection, trace_ids).values()
    # Every replica sweeps, and the one that held the lock before may have scored them.
    quiet = [each for each in staged if each.updated_at <= since and (closing or each.waiting)]
    finish = traces.remove if closing else traces.mark_assembled
    finish(tx.connection, [trace.trace_id for trace in quiet])
    _store_turns(tx, _assembled(tx, quiet, closing), closing)


def _worth_keeping(context: Context, by_trace: dict[str, dict[str, ParsedSpan]]) -> list[str]:
    """Most spans of a busy topic have no model call and no id in their trace, and take no lock."""
    kept = {
        key
        for key, parts in by_trace.items()
        if any(part.relevant or part.identifies for part in parts.values())
    }
    others = [key for key in by_trace if key not in kept]
    if others:
        with context.database.read() as connection:
            kept |= traces.existing(connection, others)
    return [key for key in by_trace if key in kept]


def _stage(tx: Transaction, arrivals: dict[str, dict[str, ParsedSpan]]) -> dict[str, TooLargeError]:
    lock_traces(tx, arrivals)
    for trace_id in erased_traces(tx, arrivals):
        del arrivals[trace_id]
    before = traces.load(tx.connection, list(arrivals))
    limit = tx.settings.ingest.max_trace_parts
    grown: list[StagedTrace] = []
    refused: dict[str, TooLargeError] = {}
    for trace_id, arrived in arrivals.items():
        known = {part.id: part for part in before[trace_id].parts} if trace_id in before else {}
        has_readings = any(part.relevant for part in (*arrived.values(), *known.values()))
        # Until a model call or a tool comes, only the ids are worth keeping.
        kept = arrived if has_readings else _with_new_ids(known, arrived)
        parts = with_copies_redacted([*(kept | known).values()], tx.settings.privacy.credentials)
        waiting = has_readings and not any(part.root for part in parts)
        if len(parts) > limit:
            refused[trace_id] = TooLargeError(
                f"trace {trace_id} has more than {limit} spans and logs ([ingest] max_trace_parts)"
            )
        elif _adds_to(known, kept):
            first = before[trace_id].received_at if trace_id in before else tx.now
            grown.append(StagedTrace(trace_id, parts, tx.now, waiting, first))
    assembled = _assembled(tx, [trace for trace in grown if not trace.waiting], closing=False)
    finished = {trace.trace_id for trace, turns in assembled if all(t.replied for t in turns)}
    traces.remove(tx.connection, before.keys() & {trace.trace_id for trace in grown})
    traces.add(tx.connection, grown, finished)
    _store_turns(tx, assembled, closing=False)
    return refused


def _with_new_ids(
    known: dict[str, ParsedSpan], arrived: dict[str, ParsedSpan]
) -> dict[str, ParsedSpan]:
    """The parts that bring session ids or user ids."""
    seen = {(part.session_ids, part.user_ids) for part in known.values()} | {((), ())}
    kept = {}
    for part in arrived.values():
        if (ids := (part.session_ids, part.user_ids)) not in seen:
            seen.add(ids)
            kept[part.id] = part
    return kept


def _adds_to(known: dict[str, ParsedSpan], arrived: dict[str, ParsedSpan]) -> bool:
    """An unrelated span that joins nothing is no reason to rewrite a finished trace."""
    new = [part for part in arrived.values() if part.id not in known]
    if not any(part.root for part in known.values()):
        return bool(new)
    parents = {part.parent_id for part in known.values()}
    joins = any(part.relevant or part.id in parents for part in new)
    return joins or bool(_with_new_ids(known, arrived))


def _assembled(tx: Transaction, staged: Iterable[StagedTrace], closing: bool) -> _Assembled:
    turns_of = assemble_closed if closing else assemble
    return [(each, [timed(turn, tx.now) for turn in turns_of(each.parts)]) for each in staged]


def _store_turns(tx: Transaction, assembled: _Assembled, closing: bool) -> None:
    stored = _lock_related(tx, assembled, closing)
    reconciler = Reconciler(scored.turn for scored in stored.values())
    for trace, found in assembled:
        reconciler.add_trace(trace.trace_id, found, trace.parts, closing)
    _apply(tx, reconciler, stored)
    labelling.join_waiting(tx, {s.turn.trace_id for s in stored.values() if s.turn.trace_id})
    trace_ids = [trace.trace_id for trace, _ in assembled]
    date_text(tx, (trace for trace, _ in assembled), stored.values())
    unstage(tx, trace_ids, [*stored.values(), *tx.changes.new])


def _lock_related(tx: Transaction, assembled: _Assembled, closing: bool) -> dict[str, StoredAnswer]:
    turns = [turn for _, found in assembled for turn in found]
    lock_answer_ids(tx, (key for turn in turns for key in (turn.id, turn.response_id)))
    related = answers.related(tx.connection, turns) if turns else set()
    related |= links.linked_answer_ids(tx.connection, [t for t in turns if t.replied or closing])
    # What comes after a trace was closed may still give its answers an id.
    turnless = [trace.trace_id for trace, found in assembled if not found]
    related = related.union(*answers.ids_by(tx.connection, "trace_id", turnless).values())
    return {scored.id: scored for scored in answers.lock(tx.connection, related)}


def _apply(tx: Transaction, reconciler: Reconciler, stored: dict[str, StoredAnswer]) -> None:
    new, revised, extended = [], [], []
    for fresh in reconciler.current.values():
        old = stored.get(fresh.id)
        if old is None:
            new.append(tx.scorer.draft(fresh, Evidence(), tx.now))
            continue
        turn = with_ids(carried_over(old.turn, fresh), [old.turn])
        if old.turn.text_removed or _is_replay(tx, old, turn):
            if (identified := with_ids(old.turn, [turn])) != old.turn:
                extended.append(replace(old, turn=identified))
        elif not _same(replace(old.turn, part_ids=turn.part_ids), turn):
            revised.append(_revised(tx, old, turn))
        elif old.turn.part_ids != turn.part_ids:
            extended.append(replace(old, turn=turn))
    answers.save(tx.connection, extended)
    save_answers(tx, sorted(new, key=lambda each: each.time), revised)
    links.add_calls(tx.connection, (scored.turn for scored in (*new, *revised)))
    for scored in revised:
        if scored.id in reconciler.replaced:
            labelling.set_aside(tx, scored.id)
            labelling.relabel(tx, [scored.id])
    for extra in reconciler.merged.keys() & stored.keys():
        _merge(tx, stored[extra], reconciler.merged[extra], extra in reconciler.replaced)
    for trace_id, answer_id in reconciler.twin_traces.items():
        answers.alias(tx.connection, "trace_id", trace_id, answer_id)
        labelling.join_waiting(tx, [trace_id])


def _merge(tx: Transaction, extra: StoredAnswer, kept: str, replaced: bool) -> None:
    """A label belongs to the text that was labelled, so those of a replaced reply stop counting."""
    jobs.cancel(tx.connection, [extra.id])
    answers.merge(tx.connection, extra, into=kept)
    past_runs.forget(tx.connection, [extra.id], tx.now)
    if replaced:
        labelling.set_aside(tx, extra.id)
        links.mark_replaced(tx.connection, extra.id, kept)
    feedback.move(tx.connection, extra.id, kept)
    own_signals.carry_over(tx, extra.id, kept)
    labelling.relabel(tx, [kept])


def _is_replay(tx: Transaction, old: StoredAnswer, turn: Turn) -> bool:
    """A closed trace that comes again may lack spans that link the others, and differ for that."""
    ingest = tx.settings.ingest
    closed = tx.now - old.received_at >= ingest.revision_window - ingest.idle_timeout
    return closed and old.turn.replied and not set(old.turn.part_ids) < set(turn.part_ids)


def _revised(tx: Transaction, old: StoredAnswer, turn: Turn) -> StoredAnswer:
    """Samples and votes still hold when the calls that they replayed are the same."""
    same_calls = _same((old.turn.request, old.turn.call_request), (turn.request, turn.call_request))
    evidence = old.evidence if same_calls else Evidence()
    return tx.scorer.rescore(replace(old, turn=turn, revision=old.revision + 1), evidence)


def _same(stored: object, fresh: object) -> bool:
    """Compared as stored, where a tuple inside a tool's result has become a list."""
    return msgspec.json.encode(stored) == msgspec.json.encode(fresh)
