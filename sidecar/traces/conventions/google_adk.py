"""Google ADK follows the GenAI conventions, but version 1 has its text in `gcp.vertex.agent.*`."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.conventions.genai import LATEST_CONTENT
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.dumps import read_dumped_call
from sidecar.traces.shapes.tools import tool_run
from sidecar.traces.shapes.values import mapping, sequence, structure

_PREFIX = "gcp.vertex.agent."
_MERGED = "(merged tools)"  # One more span that follows those of parallel calls.
_HIDDEN = (None, "{}")


def read_span(span: Span) -> SpanFacts | None:
    get = span.attributes.get
    if (result := get(f"{_PREFIX}tool_response")) not in _HIDDEN:
        called, call_id = get("gen_ai.tool.name"), get("gen_ai.tool.call.id")
        arguments = get(f"{_PREFIX}tool_call_args")
        return SpanFacts(tool=tool_run(span, called, call_id, arguments, result))
    if (request := get(f"{_PREFIX}llm_request")) in _HIDDEN:
        return None
    config = mapping(mapping(structure(request)).get("config"))
    offers = (mapping(each).get("function_declarations") for each in sequence(config.get("tools")))
    tools = [_as_json_schema(tool) for offer in offers for tool in sequence(offer)]
    settings = config | {"system": config.get("system_instruction"), "tools": tools}
    response = mapping(structure(get(f"{_PREFIX}llm_response")))
    return SpanFacts(
        call=read_dumped_call(request, response and {"candidates": [response]}, settings)
    )


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    return replace(reading, tool=None) if reading.tool and reading.tool.name == _MERGED else reading


def _as_json_schema(value: Any) -> Any:
    """Gemini writes the names of types in capitals."""
    if not isinstance(value, dict):
        return value
    return {
        key: item.lower() if key == "type" and isinstance(item, str) else _as_json_schema(item)
        for key, item in value.items()
    }


CONVENTION = Convention(
    prefixes=(_PREFIX,),
    read_span=read_span,
    marks=(f"{_PREFIX}llm_request",),
    amend=amend,
    rank=3,
    libraries=(
        Library(
            name="Google ADK", scopes=(_PREFIX,), content=LATEST_CONTENT, definitions=LATEST_CONTENT
        ),
    ),
)
