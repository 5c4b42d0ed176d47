"""Makes staged spans obey retention, and drops those of answers that have lost their text."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.pipeline.context import Work
from sidecar.store import answers, receipts, traces
from sidecar.store.traces import Staged
from sidecar.traces import assemble

_NOTICEABLE = timedelta(minutes=1)


def date_text(work: Work, staged: Iterable[Staged], stored: Iterable[Scored]) -> None:
    """A new answer's text is as old as the spans that waited for it."""
    answered = {scored.turn.trace_id for scored in stored}
    # In a trace with several turns, the first receipt belongs to the first of them.
    since: dict[str | None, datetime] = {
        trace.trace_id: trace.updated_at if trace.trace_id in answered else trace.received_at
        for trace in staged
    }
    before = work.now - min(work.settings.privacy.text_period / 100, _NOTICEABLE)
    times = {each.id: since.get(each.turn.trace_id, work.now) for each in work.changes.new}
    receipts.add_early(work.connection, {key: at for key, at in times.items() if at < before})


def unstage(work: Work, trace_ids: Collection[str], related: Iterable[Scored]) -> None:
    """The caller holds the locks of these traces. A turn that is still open keeps its parts."""
    if work.settings.privacy.store_text and not any(each.turn.text_removed for each in related):
        return
    by_trace = answers.ids_by(work.connection, "trace_id", trace_ids)
    found = answers.lock(work.connection, set().union(*by_trace.values()))
    bare = {scored.id: scored for scored in found if scored.turn.text_removed}
    affected = [key for key, ids in by_trace.items() if not ids.isdisjoint(bare)]
    rests = [
        _rest(trace, [bare[key] for key in by_trace[trace.trace_id] if key in bare])
        for trace in traces.load(work.connection, affected).values()
    ]
    traces.remove(work.connection, [trace.trace_id for trace in rests])
    traces.add(work.connection, [trace for trace in rests if trace.parts])


def _rest(trace: Staged, bare: list[Scored]) -> Staged:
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
