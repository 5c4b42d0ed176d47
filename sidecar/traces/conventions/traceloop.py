"""Traceloop (OpenLLMetry) tasks, tools and workflows. Its model calls follow the GenAI forms."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Logprobs, SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import read_tokens
from sidecar.traces.shapes.steps import read_run
from sidecar.traces.shapes.tools import retrieval, tool_run
from sidecar.traces.shapes.values import first, mapping, name, structure

_PROPERTIES = "traceloop.association.properties."
_SESSION_KEYS = (f"{_PROPERTIES}session_id", f"{_PROPERTIES}thread_id")
_CONTENT = "set TRACELOOP_TRACE_CONTENT=true"


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    kind = attributes.get("traceloop.span.kind")
    session = name(first(attributes, *_SESSION_KEYS))
    if kind is None:
        return SpanFacts(session_id=session) if session else None
    entity = first(attributes, "traceloop.entity.name", "gen_ai.tool.name")
    given = attributes.get("traceloop.entity.input")
    output = attributes.get("traceloop.entity.output")
    if attributes.get("gen_ai.operation.name") == "vector_db_retrieve":
        query = mapping(structure(given)).get("query")
        return SpanFacts(tool=retrieval(span, entity, query, output), session_id=session)
    if kind == "tool":
        return _tool(span, entity, given, output, session)
    if kind in ("guardrail", "evaluator"):
        return SpanFacts(check=True, name=name(entity), session_id=session)
    outermost = kind in ("workflow", "agent")
    echo = _echoed_logprobs(span, output) or _echoed_logprobs(span, given)
    if not (outermost or echo):
        return None
    called = name(entity) if kind == "agent" else None
    run = read_run(given, output, agent=kind == "agent") if outermost else SpanFacts()
    return replace(run, name=called, session_id=session, logprobs=echo)


def _tool(span: Span, entity: Any, given: Any, output: Any, session: str | None) -> SpanFacts:
    call_id = None
    if "input_str" in (inputs := mapping(structure(given))):
        call_id = mapping(inputs.get("kwargs")).get("tool_call_id")
        given = first(inputs, "inputs", "input_str")
    if (outputs := mapping(structure(output))).keys() == {"output", "kwargs"}:
        output = outputs["output"]
    return SpanFacts(tool=tool_run(span, entity, call_id, given, output), session_id=session)


def _echoed_logprobs(span: Span, serialised: Any) -> tuple[Logprobs, ...]:
    """LangChain's messages keep their logprobs. All but the last are history."""
    if not isinstance(serialised, str) or '"logprob"' not in serialised:
        return ()
    metadata = _last_metadata(structure(serialised))
    tokens = read_tokens(metadata.get("logprobs"))
    if tokens is None:
        return ()
    response_id = name(metadata.get("id"))
    return (Logprobs(tokens=tokens, source="echo", time=span.link.end, response_id=response_id),)


def _last_metadata(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        if "logprobs" in mapping(value.get("response_metadata")):
            return mapping(value["response_metadata"])
        value = list(value.values())
    if isinstance(value, list):
        for item in reversed(value):
            if found := _last_metadata(item):
                return found
    return {}


CONVENTION = Convention(
    prefixes=("traceloop.",),
    read_span=read_span,
    marks=("traceloop.span.kind", *_SESSION_KEYS),
    libraries=(
        Library(
            name="Traceloop",
            scopes=(
                "opentelemetry.instrumentation.openai.v1.",
                "opentelemetry.instrumentation.anthropic.",
                "traceloop.",
                "@traceloop/",
            ),
            content=_CONTENT,
            definitions=_CONTENT,
        ),
        Library(
            name="Traceloop for LangChain",
            scopes=("opentelemetry.instrumentation.langchain.",),
            content=_CONTENT,
            logprobs="use ChatOpenAI(logprobs=True) inside a chain or an agent",
            definitions=_CONTENT,
        ),
    ),
)
