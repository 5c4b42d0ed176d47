"""Gives logprobs and distributions that were found away from their call to the right thread."""

from sidecar.domain.parsed_span import Declared, Logprobs, ParsedSpan
from sidecar.traces.assembly.calls import ModelCall
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.timeline import Timeline
from sidecar.traces.assembly.tree import Tree


def attach_evidence(tree: Tree, threads: list[Thread], owners: dict[str, Thread]) -> None:
    """`owners` has the thread of each tool's span."""
    timeline = Timeline(tree, threads)
    for part, reading in tree.readings:
        if not reading.declared and not reading.logprobs:
            continue
        tool_owner = next(
            (owners[each] for each in timeline.outwards(part) if each in owners), None
        )
        told = []
        for declared in reading.declared:
            if owner := tool_owner or _declared_for(timeline, part, declared):
                owner.declared.append((part, declared))
                told.append(owner)
        for logprobs in reading.logprobs:
            if found := _described_call(timeline, part, logprobs, in_tool=tool_owner is not None):
                found[0].logprobs.append((found[1], logprobs))
                told.append(found[0])
        if told and not (reading.call or reading.tool or timeline.has_calls(part.id)):
            told[0].others.append(part)


def _declared_for(timeline: Timeline, part: ParsedSpan, declared: Declared) -> Thread | None:
    """The next reply; or, when stated after the last one, the last under that span."""
    enclosed = timeline.threads_under(part.id)
    for span_id in (part.id,) if enclosed else timeline.outwards(part):
        if waiting := timeline.not_over(span_id, declared.time):
            return waiting[0]
    return enclosed[-1] if enclosed else None


def _described_call(
    timeline: Timeline, part: ParsedSpan, logprobs: Logprobs, *, in_tool: bool
) -> tuple[Thread, ModelCall] | None:
    # Inside a tool they are a sub-agent's, unless they name a call of the turn itself.
    if in_tool and logprobs.source != "echo" and not logprobs.response_id:
        return None
    spans = timeline.outwards(part)
    if timeline.has_calls(part.id) and not logprobs.response_id:
        spans = (part.id,)
    for span_id in spans:
        begun = timeline.begun(span_id, logprobs.time)
        fitting = (
            pair for pair in _in_search_order(begun, part, logprobs) if _fits(logprobs, pair[1])
        )
        if found := next(fitting, None):
            return found
    return None


def _in_search_order(
    latest_first: list[tuple[Thread, ModelCall]], part: ParsedSpan, logprobs: Logprobs
) -> list[tuple[Thread, ModelCall]]:
    # A span's own attribute has no time, and the tool call that counts is the first.
    untimed_call = logprobs.source == "call" and logprobs.time == part.end
    return latest_first[::-1] if untimed_call else latest_first


def _fits(logprobs: Logprobs, step: ModelCall) -> bool:
    if logprobs.response_id and step.call.response_id:
        return logprobs.response_id == step.call.response_id
    if logprobs.source == "echo":
        spelled = "".join(token.text or "" for token in logprobs.tokens)
        return step.call.reply is not None and step.call.reply.content == spelled
    return not step.failed and step.asks_for_tools == (logprobs.source == "call")
