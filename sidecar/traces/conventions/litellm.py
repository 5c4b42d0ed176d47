"""LiteLLM's `raw_gen_ai_request` span: the provider's request and response, as Python reprs."""

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts
from sidecar.parsing.literals import parse_value
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import merge_calls, read_request, read_response

_STRUCTURED = ("messages", "tools", "choices", "content", "stop", "response_format", "usage")
_STRUCTURED_SETTINGS = ("tool_choice", "reasoning", "output_config")


def read_span(span: Span) -> SpanFacts | None:
    if span.name != "raw_gen_ai_request":
        return None
    # Keys are `llm.<provider>.<field>`, with the request's and the response's fields mixed.
    fields = {key.rpartition(".")[2]: value for key, value in span.attributes.items()}
    structured = fields.keys() & {*_STRUCTURED, *_STRUCTURED_SETTINGS}
    fields |= {key: parse_value(fields[key]) for key in structured}
    if "messages" not in fields:
        return None
    unreadable = isinstance(fields["messages"], str)
    request = read_request(fields | {"model": None} | ({"messages": []} if unreadable else {}))
    call = merge_calls(request, read_response(fields))
    return SpanFacts(call=replace(call, flaw="end_cut") if unreadable else call)


CONVENTION = Convention(
    prefixes=("llm.",),
    read_span=read_span,
    libraries=(
        Library(
            name="LiteLLM",
            scopes=("litellm.",),
            content="set USE_OTEL_LITELLM_REQUEST_SPAN=true and leave turn_off_message_logging "
            "off (LITELLM_OTEL_V2: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only)",
            logprobs="pass logprobs=True; when streaming or with LITELLM_OTEL_V2, also pass the "
            "response to sidecar.sdk.record_logprobs(response)",
            definitions="set USE_OTEL_LITELLM_REQUEST_SPAN=true",
        ),
    ),
)
