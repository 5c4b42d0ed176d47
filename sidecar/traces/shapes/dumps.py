"""A model call whose request and response were recorded whole, in the shape of some API."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call
from sidecar.traces.shapes import hosted
from sidecar.traces.shapes.calls import call_of, merge_calls, read_request, read_response
from sidecar.traces.shapes.outputs import read_output
from sidecar.traces.shapes.values import decode, mapping, sequence

_ITEMS = ("message", "function_call", "reasoning", "mcp_list_tools", hosted.APPROVAL, *hosted.ITEMS)
_RESPONSE_KEYS = ("role", "choices", "call_id", "summary", "generations", "candidates")
_ENVELOPE_KEYS = ("object", "usage", "usage_metadata")


def read_dumped_call(given: Any, output: Any, settings: dict[str, Any]) -> Call:
    request, request_cut = decode(given)
    call = read_request(settings | _as_request(request))
    response, response_cut = decode(output)
    answered = read_response(_as_response(response))
    if answered.reply is None or not _is_structured(response):
        answered = call_of(read_output(output))  # The reply's own text, which may be JSON.
    if answered.reply and response_cut:
        answered = replace(answered, reply=replace(answered.reply, cut=True))
    return replace(merge_calls(call, answered), flaw="end_cut" if request_cut else call.flaw)


def _as_request(request: Any) -> dict[str, Any]:
    if isinstance(request, dict):
        inner = mapping(request.get("prompt"))
        return inner if "messages" in inner else request
    # Langfuse's handler for LangChain lists each tool on offer as a message of role `tool`.
    if offered := [each["content"] for each in sequence(request) if _is_definition(each)]:
        return {"input": [each for each in request if not _is_definition(each)], "tools": offered}
    return {"input": request}


def _is_definition(message: Any) -> bool:
    fields = mapping(message)
    if fields.get("role") != "tool" or "tool_call_id" in fields:
        return False
    return not mapping(fields.get("content")).keys().isdisjoint(("function", "input_schema"))


def _as_response(response: Any) -> Any:
    """Of the Responses API, often only the output items are recorded."""
    if _holds_message(response):
        return response | response["message"]
    items = sequence(response) or [response]
    head = mapping(items[0])
    return {"output": items} if head.get("type") in _ITEMS and "usage" not in head else response


def _holds_message(response: Any) -> bool:
    return "role" in mapping(mapping(response).get("message"))


def _is_structured(response: Any) -> bool:
    head = mapping((sequence(response) or [response])[0])
    if _holds_message(head) or ("output" in head and any(key in head for key in _ENVELOPE_KEYS)):
        return True
    is_item = head.get("type") in _ITEMS[3:]
    return is_item or any(key in head for key in _RESPONSE_KEYS)
