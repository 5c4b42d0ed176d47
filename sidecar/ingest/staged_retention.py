"""Makes staged spans obey retention, and drops those of answers that have lost their text."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.store import answers, receipts, traces
from sidecar.store.traces import Appended, StagedTrace, TraceState
from sidecar.traces import assemble
from sidecar.traces.packing import Packer

_NOTICEABLE = timedelta(minutes=1)


def date_text(
    tx: Transaction, staged: Iterable[TraceState], stored: Iterable[StoredAnswer]
) -> None:
    """A new answer's text is as old as the spans that waited for it."""
    answered = {scored.turn.trace_id for scored in stored}
    # In a trace with several turns, the first receipt belongs to the first of them.
    since: dict[str | None, datetime] = {
        trace.trace_id: trace.updated_at if trace.trace_id in answered else trace.received_at
        for trace in staged
    }
    before = tx.now - min(tx.settings.privacy.text_period / 100, _NOTICEABLE)
    times = {each.id: since.get(each.turn.trace_id, tx.now) for each in tx.changes.new}
    receipts.add_early(tx.connection, {key: at for key, at in times.items() if at < before})


def unstage(tx: Transaction, trace_ids: Collection[str], related: Iterable[StoredAnswer]) -> None:
    """The caller holds the locks of these traces. A turn that is still open keeps its parts."""
    if tx.settings.privacy.store_text and not any(each.turn.text_removed for each in related):
        return
    by_trace = answers.ids_by(tx.connection, "trace_id", trace_ids)
    found = answers.lock(tx.connection, set().union(*by_trace.values()))
    bare = {scored.id: scored for scored in found if scored.turn.text_removed}
    affected = [key for key, ids in by_trace.items() if not ids.isdisjoint(bare)]
    for key, state in traces.lock_states(tx.connection, affected).items():
        [trace] = traces.load(tx.connection, [key]).values()  # One at a time: it may be long.
        rest = _rest(trace, [bare[each] for each in by_trace[key] if each in bare])
        traces.remove(tx.connection, [key])
        if rest:
            pack, has_root = Packer().add(rest).pack, any(part.root for part in rest)
            left = replace(state, arrivals=1, size=pack.size, has_root=has_root, finished=False)
            traces.write(tx.connection, [Appended(left, pack, [part.id for part in rest])])


def unstage_answered(tx: Transaction, trace_ids: Collection[str]) -> None:
    """Drop those of these traces that have no open turn. The caller holds their locks."""
    for key in traces.lock_states(tx.connection, trace_ids):
        [trace] = traces.load(tx.connection, [key]).values()
        if all(turn.replied for turn in assemble(trace.parts)):
            traces.remove(tx.connection, [key])


def _rest(trace: StagedTrace, bare: list[StoredAnswer]) -> list[ParsedSpan]:
    gone = {part for scored in bare for part in scored.turn.part_ids}
    replies = {scored.turn.response_id for scored in bare if scored.turn.trace_id != trace.trace_id}
    calls = {part.id for part in trace.parts if part.reading and part.reading.call}
    is_open = trace.waiting or any(
        gone.isdisjoint(turn.part_ids)
        and not calls.isdisjoint(turn.part_ids)
        and turn.response_id not in replies  # Else this trace is a twin of that answer's.
        for turn in assemble(trace.parts)
    )
    return [part for part in trace.parts if is_open and part.id not in gone]
