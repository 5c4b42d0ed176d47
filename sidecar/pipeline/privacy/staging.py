"""Drops the staged spans of answers that have lost their text."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.pipeline.context import Work
from sidecar.store import answers, traces
from sidecar.store.traces import Staged
from sidecar.traces import assemble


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
