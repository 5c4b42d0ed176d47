"""What kinds of span a service sends, and why those make no answer."""

from collections.abc import Collection, Iterator

from sidecar.domain.arrival import Arrival, SpanKind
from sidecar.domain.parsed_span import SpanFacts
from sidecar.traces.convention import ADD_CLIENT
from sidecar.traces.conventions import library_name, library_of
from sidecar.traces.payload import Payload

_CAUSES: dict[SpanKind, str] = {
    "reply": "replies traced by {library} are no answers yet: a trace waits for its root span or "
    "for [ingest] idle_timeout, and a reply under a guardrail's span is never an answer",
    "tool_request": "no model call traced by {library} ends in a reply, only in tool calls: "
    "include the traces that hold the final replies, and flush spans before the app exits",
    "failed_call": "every model call traced by {library} failed: the cause is in the app's log",
    "agent": "{library} traces agents or chains, but no model call: {calls}",
    "unread": "spans of {library} look like model calls, but no convention reads their attributes: "
    "switch the library to OpenTelemetry GenAI or OpenInference attributes, or see "
    "docs/add-a-convention.md",
    "tool": "{library} traces tools, but no model call: {calls}",
    "other": "nothing from {library} is a model call: instrument the model's client, for example "
    "with openinference-instrumentation-openai (docs/connecting.md lists the libraries)",
}


def arrivals_in(payload: Payload) -> Iterator[Arrival]:
    yield from payload.sources
    kinds = {
        (part.service, part.library, _kind_of(part.reading))
        for part in payload.parts
        # A log record shows only a piece of its call.
        if part.reading
        and (part.log_index is None or part.reading.call is None or part.reading.call.reply)
    }
    yield from (Arrival(service or "", library or "", kind) for service, library, kind in kinds)


def most_telling(arrivals: Collection[Arrival]) -> Arrival:
    """The one that came closest to making an answer."""
    order = list(_CAUSES)
    return min(arrivals, key=lambda each: (order.index(each.kind), each))


def why_no_answer(arrival: Arrival) -> str:
    calls = library_of(arrival.library).calls or ADD_CLIENT
    return _CAUSES[arrival.kind].format(library=library_name(arrival.library), calls=calls)


def _kind_of(facts: SpanFacts) -> SpanKind:
    if (call := facts.call) is None:
        return "tool" if facts.tool else "agent" if facts.agent or facts.question else "other"
    if (call.reply and call.reply.tool_calls) or call.finish == "tools":
        return "tool_request"
    return "failed_call" if call.error and not call.reply else "reply"
