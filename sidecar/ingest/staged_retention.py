"""Makes staged spans obey retention, and drops those of answers that have lost their text."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.domain.answer import StoredAnswer
from sidecar.store import answers, receipts, traces
from sidecar.store.traces import StagedTrace
from sidecar.traces import assemble

_NOTICEABLE = timedelta(minutes=1)


def date_text(
    tx: Transaction, staged: Iterable[StagedTrace], stored: Iterable[StoredAnswer]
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
    rests = [
        _rest(trace, [bare[key] for key in by_trace[trace.trace_id] if key in bare])
        for trace in traces.load(tx.connection, affected).values()
    ]
    traces.remove(tx.connection, [trace.trace_id for trace in rests])
    traces.add(tx.connection, [trace for trace in rests if trace.parts])


def _rest(trace: StagedTrace, bare: list[StoredAnswer]) -> StagedTrace:
    gone = {part for scored in bare for part in scored.turn.part_ids}
    replies = {scored.turn.response_id for scored in bare if scored.turn.trace_id != trace.trace_id}
    calls = {part.id for part in trace.parts if part.reading and part.reading.call}
    is_open = trace.waiting or any(
        gone.isdisjoint(turn.part_ids)
        and not calls.isdisjoint(turn.part_ids)
        and turn.response_id not in replies  # Else this trace is a twin of that answer's.
        for turn in assemble(trace.parts)
    )
    return replace(trace, parts=[part for part in trace.parts if is_open and part.id not in gone])
