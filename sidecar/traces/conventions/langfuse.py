"""Langfuse: spans typed by `langfuse.observation.type`."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.parsing.literals import parse_value
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes import hosted
from sidecar.traces.shapes.calls import (
    call_of,
    merge_calls,
    read_finish,
    read_request,
    read_response,
    read_usage,
)
from sidecar.traces.shapes.outputs import read_output
from sidecar.traces.shapes.steps import is_short, question_in
from sidecar.traces.shapes.tools import error_of, error_text, retrieval, tool_run
from sidecar.traces.shapes.values import decode, first, mapping, name, sequence, structure

_PREFIX = "langfuse.observation."
_TOOL_ITEMS = ("mcp_list_tools", hosted.APPROVAL, *hosted.ITEMS)


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    kind = attributes.get("langfuse.observation.type")
    if kind is None:
        return None
    session = name(first(attributes, "session.id", "langfuse.session.id"))
    if attributes.get(f"{_PREFIX}level") == "ERROR" and span.status_error is None:
        span = replace(span, status_error=error_text(attributes.get(f"{_PREFIX}status_message")))
    given, output = attributes.get(f"{_PREFIX}input"), attributes.get(f"{_PREFIX}output")
    if kind == "generation":
        call = replace(_call(attributes, given, output), error=error_of(span))
        return SpanFacts(call=call, session_id=session)
    if kind in ("guardrail", "evaluator"):
        return SpanFacts(check=True, error=error_of(span), session_id=session)
    if kind == "tool":
        return SpanFacts(tool=tool_run(span, span.name, None, given, output), session_id=session)
    if kind == "retriever":
        return SpanFacts(tool=retrieval(span, span.name, given, output), session_id=session)
    question = question_in(structure(given)) if is_short(given) else None
    if kind == "embedding" or not (question or kind == "agent"):
        return None
    return SpanFacts(
        agent=kind == "agent", question=question, error=error_of(span), session_id=session
    )


def _call(attributes: dict[str, Any], given: Any, output: Any) -> Call:
    request, request_cut = decode(given)
    settings = mapping(structure(attributes.get(f"{_PREFIX}model.parameters")))
    call = read_request(settings | (request if isinstance(request, dict) else {"input": request}))
    response, response_cut = decode(output)
    answered = read_response(_as_response(response))
    if answered.reply is None or not _is_structured(response):
        answered = call_of(read_output(output))  # The reply's own text, which may be JSON.
    if answered.reply and response_cut:
        answered = replace(answered, reply=replace(answered.reply, cut=True))
    reason = parse_value(attributes.get(f"{_PREFIX}metadata.finish_reason"))
    input_tokens, output_tokens = read_usage(structure(attributes.get(f"{_PREFIX}usage_details")))
    return replace(
        merge_calls(call, answered),
        flaw="end_cut" if request_cut else call.flaw,
        finish=read_finish(reason) or answered.finish,
        input_tokens=answered.input_tokens if input_tokens is None else input_tokens,
        output_tokens=answered.output_tokens if output_tokens is None else output_tokens,
        model=name(attributes.get(f"{_PREFIX}model.name")),
    )


def _as_response(response: Any) -> Any:
    """Of the Responses API, only the output items are recorded."""
    items = sequence(response) or [response]
    typed = ("message", "function_call", "reasoning", *_TOOL_ITEMS)
    return {"output": items} if mapping(items[0]).get("type") in typed else response


def _is_structured(response: Any) -> bool:
    head = mapping((sequence(response) or [response])[0])
    is_item = head.get("type") in _TOOL_ITEMS
    return is_item or any(key in head for key in ("role", "choices", "call_id", "summary"))


CONVENTION = Convention(
    prefixes=("langfuse.",),
    read_span=read_span,
    marks=("langfuse.observation.type",),
    rank=1,
    libraries=(
        Library(
            name="Langfuse",
            scopes=("langfuse-sdk.",),
            content="set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, leave capture_input "
            "and capture_output on in @observe, and let any mask function pass messages",
            definitions="call the model through `from langfuse.openai import OpenAI`",
        ),
    ),
)
