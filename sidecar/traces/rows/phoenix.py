"""Phoenix's spans and annotations, from its API or from its client's data frames."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.traces.otlp.items import Event, Item, Span, resource_of
from sidecar.traces.rows.cells import link_of, nanoseconds, number_of, trace_id_of
from sidecar.traces.shapes.values import mapping, name, sequence, structure, text

_KIND = "openinference.span.kind"
_DOCUMENT_METADATA = re.compile(r".*\.document\.metadata(?=\.)")
# Phoenix drops a span's scope. Some libraries need reading of their own, and show in its kind
# and name.
_SCOPES = {
    "openai": r"LLM (ChatCompletion|Response)",
    "llama_index": r"LLM \w+\.(_prepare_\w+|a?(stream_?)?(structured_)?(predict\w*)?)",
    "crewai": r"AGENT .*\._execute_core|CHAIN Crew.*\.kickoff|TOOL .*\.run",
    "smolagents": r"AGENT (Code|ToolCalling)Agent\.run|TOOL (Simple|FinalAnswer)Tool",
    "dspy": r"CHAIN .*\.a?forward|TOOL .*\.__call__|LLM LM\.__call__",
    "haystack": r"LLM \w+Generator\.run(_async)?",
    "claude_agent_sdk": r"AGENT ClaudeAgentSDK\..*",
}
_MARKED_SCOPES = {
    "logfire.msg_template": "logfire",
    "anthropic.message.stop_reason": "com.anthropic.sdk.python",
}


def reader_of(row: dict[str, Any]) -> Callable[[dict[str, Any]], Item | Evaluation] | None:
    if "span_kind" in row:
        return _span
    return _annotation if "annotator_kind" in row else None


def _span(row: dict[str, Any]) -> Span:
    cells = dict(_flattened("", {key: row[key] for key in row if key != "events"}))
    get = cells.get
    link = link_of(
        *map(get, ("context.trace_id", "context.span_id", "parent_id", "start_time", "end_time"))
    )
    attributes = _under("attributes.", cells)
    called, kind = str(get("name", "")), get("span_kind", "UNKNOWN")
    scope = next((each for key, each in _MARKED_SCOPES.items() if key in attributes), "")
    attributes.pop(_KIND, None)
    if kind != "UNKNOWN" and not _is_translated(attributes):
        attributes[_KIND], scope = kind, _scope_of(f"{kind} {called[:200]}", attributes)
    # These were each sent as one JSON object.
    for key in {"metadata", *(m[0] for m in map(_DOCUMENT_METADATA.match, attributes) if m)}:
        if fields := _under(f"{key}.", attributes):
            attributes = {k: v for k, v in attributes.items() if not k.startswith(f"{key}.")}
            attributes[key] = json.dumps(fields, default=str)
    events = [
        Event(str(e.get("name")), nanoseconds(e.get("timestamp")), _event_attributes(e))
        for e in map(mapping, sequence(row.get("events")))
    ]
    error = str(get("status_message", "")) if get("status_code") == "ERROR" else None
    return Span(link, resource_of({}), scope, called, attributes, events, error)


def _is_translated(attributes: dict[str, Any]) -> bool:
    """Phoenix adds OpenInference's attributes to a GenAI span, with ids in place of its output."""
    if not any(key.startswith("gen_ai.") for key in attributes):
        return False
    output = structure(attributes.get("output.value"))
    is_stub = isinstance(output, dict) and output.keys() <= {"id", "model"}
    return is_stub or "input.value" not in attributes


def _scope_of(kind_and_name: str, attributes: dict[str, Any]) -> str:
    known = (each for each, pattern in _SCOPES.items() if re.fullmatch(pattern, kind_and_name))
    library = "smolagents" if "smolagents.max_steps" in attributes else next(known, None)
    return f"openinference.instrumentation.{library}" if library else "openinference"


def _event_attributes(event: dict[str, Any]) -> dict[str, Any]:
    return dict(_flattened("", mapping(event.get("attributes"))))


def _under(prefix: str, cells: dict[str, Any]) -> dict[str, Any]:
    return {key[len(prefix) :]: value for key, value in cells.items() if key.startswith(prefix)}


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Phoenix nests what OpenInference sends under dotted keys."""
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _flattened(f"{key}.{inner}" if key else str(inner), each)
    elif value is not None:
        yield key, value


def _annotation(row: dict[str, Any]) -> Evaluation:
    get = dict(_flattened("", row)).get
    if not (called := name(get("annotation_name") or get("name"))):
        raise InvalidInputError("the annotation has no name")
    return Evaluation(
        name=called,
        value=number_of(get("result.score")),
        label=name(get("result.label")),
        explanation=text(get("result.explanation")),
        trace_id=trace_id_of(get("trace_id")),
        span_id=name(get("span_id")),
        time_ns=nanoseconds(get("updated_at")),
        evaluator={"HUMAN": "human", "LLM": "llm_judge"}.get(str(get("annotator_kind"))),
        author=name(get("user_id")),
    )
