"""Langfuse: spans typed by `langfuse.observation.type`."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.parsing.literals import parse_value
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import (
    read_finish,
    read_usage,
)
from sidecar.traces.shapes.dumps import read_dumped_call
from sidecar.traces.shapes.steps import read_run
from sidecar.traces.shapes.tools import error_of, error_text, retrieval, tool_run
from sidecar.traces.shapes.values import first, mapping, name, structure

_PREFIX = "langfuse.observation."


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
    run = read_run(given, output, agent=kind == "agent")
    if kind == "embedding" or not (run.question or run.agent):
        return None
    return replace(run, error=error_of(span), session_id=session)


def _call(attributes: dict[str, Any], given: Any, output: Any) -> Call:
    settings = mapping(structure(attributes.get(f"{_PREFIX}model.parameters")))
    call = read_dumped_call(given, output, settings)
    reason = parse_value(attributes.get(f"{_PREFIX}metadata.finish_reason"))
    input_tokens, output_tokens = read_usage(structure(attributes.get(f"{_PREFIX}usage_details")))
    return replace(
        call,
        finish=read_finish(reason) or call.finish,
        input_tokens=call.input_tokens if input_tokens is None else input_tokens,
        output_tokens=call.output_tokens if output_tokens is None else output_tokens,
        model=name(attributes.get(f"{_PREFIX}model.name")),
    )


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
