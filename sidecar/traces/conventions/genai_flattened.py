"""`gen_ai.prompt.N` and `gen_ai.completion.N`, from older Traceloop releases and LiteLLM."""

import re
from typing import Any

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.traces.convention import Convention
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import read_definitions, read_finish
from sidecar.traces.shapes.flattened import flaw_of
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.outputs import Output, read_output
from sidecar.traces.shapes.values import mapping, sequence, structure, unflatten

_INPUTS = "gen_ai.prompt."
_OUTPUTS = "gen_ai.completion."
_FUNCTIONS = "llm.request.functions."
_BLOCK_TYPE = re.compile(r"text|image|image_url|thinking|\w*tool_(?:use|result)")
_MARKERS = frozenset(
    {
        f"{_INPUTS}0.role",
        f"{_INPUTS}0.content",
        f"{_OUTPUTS}0.role",
        f"{_OUTPUTS}0.content",
        f"{_FUNCTIONS}0.name",
        f"{_OUTPUTS}0.function_call.name",
    }
)


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    if attributes.keys().isdisjoint(_MARKERS) or _is_other_request(attributes):
        return None
    inputs = unflatten(attributes, _INPUTS)
    outputs = unflatten(attributes, _OUTPUTS)
    output = outputs.get(0)
    roles = {index: fields.get("role") for index, fields in inputs.items()}
    flaw = flaw_of(span, roles, _INPUTS, _OUTPUTS) if inputs else None
    # A plain completion has a prompt with no role.
    default_role = None if flaw else "user"
    definitions, cut = read_definitions(list(unflatten(attributes, _FUNCTIONS).values()))
    hosted, reply = _output(outputs, attributes)
    call = Call(
        messages=read_messages([_message(fields, default_role) for fields in inputs.values()]),
        flaw=flaw,
        hosted=hosted,
        reply=reply,
        finish=read_finish((output or {}).get("finish_reason")),
        definitions=definitions,
        definitions_cut=cut,
    )
    return SpanFacts(call=call)


def _output(outputs: dict[int, dict[str, Any]], attributes: dict[str, Any]) -> Output:
    if 0 not in outputs:
        return Output()
    if "litellm.call_id" not in attributes:
        return read_output([_message(fields, "assistant") for fields in outputs.values()])
    # LiteLLM numbers a reply's calls like choices. It may write call after call onto the app's
    # span, where the tool calls of an earlier one stay behind.
    if read_finish(attributes.get("gen_ai.response.finish_reasons")) not in ("tools", None):
        return read_output({"content": outputs[0].get("content")})
    calls = [call for fields in outputs.values() for call in _message(fields, None)["tool_calls"]]
    return read_output({"content": outputs[0].get("content"), "tool_calls": calls})


def _is_other_request(attributes: dict[str, Any]) -> bool:
    kind = str(attributes.get("llm.request.type") or attributes.get("gen_ai.operation.name"))
    return "embed" in kind or "rerank" in kind


def _message(fields: dict[str, Any], default_role: str | None) -> dict[str, Any]:
    calls = list(unflatten(fields, "tool_calls.").values())
    if "function_call.name" in fields:
        arguments = fields.get("function_call.arguments")
        calls.append({"name": fields["function_call.name"], "arguments": arguments})
    role, content = fields.get("role", default_role), fields.get("content")
    return {
        "role": role,
        "content": content if role == "tool" else _blocks(content) or content,
        "tool_calls": calls,
        "tool_call_id": fields.get("tool_call_id"),
    }


def _blocks(content: Any) -> list[Any] | None:
    """Content that was a list of typed blocks is recorded as its JSON."""
    blocks = sequence(structure(content))
    typed = all(_BLOCK_TYPE.fullmatch(str(mapping(block).get("type"))) for block in blocks)
    return blocks if typed else None


CONVENTION = Convention(prefixes=("gen_ai.", "llm."), read_span=read_span, marks=_MARKERS, rank=3)
