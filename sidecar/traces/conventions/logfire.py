"""Logfire's spans of the OpenAI Agents SDK, which list a call's messages in `events`."""

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import merge_calls, read_definitions, read_response
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.tools import error_text, tool_run
from sidecar.traces.shapes.values import decode, mapping, structure

_FUNCTION = "mcp_data"  # Only a function's span has it, even where it is null.


def read_span(span: Span) -> SpanFacts | None:
    get = span.attributes.get
    if not span.library.startswith("logfire"):
        return None
    if _FUNCTION in span.attributes:
        if span.status_error == "":
            message = mapping(structure(get("error"))).get("message")
            span = replace(span, status_error=error_text(message))
        return SpanFacts(tool=tool_run(span, get("name"), None, get("input"), get("output")))
    events, cut = decode(get("events"))
    if not (messages := read_messages(events)):
        return None
    response = mapping(structure(get("response")))
    has_reply = not cut and messages[-1].role == "assistant"
    call = Call(
        messages=messages[:-1] if has_reply else messages,
        flaw="end_cut" if cut else None,
        reply=messages[-1] if has_reply else None,
        definitions=read_definitions(response.get("tools"))[0],
    )
    return SpanFacts(call=merge_calls(call, read_response(response)))


CONVENTION = Convention(
    prefixes=(_FUNCTION,),
    read_span=read_span,
    marks=("events", _FUNCTION),
    rank=3,
    libraries=(
        Library(
            name="Logfire",
            scopes=("logfire.openai_agents.",),
            content="leave trace_include_sensitive_data on in the run's RunConfig",
        ),
    ),
)
