"""Tools that the provider runs inside one model call, such as a web search or an MCP server."""

from typing import Any

from sidecar.traces.shapes.values import first, mapping, sequence

# Items of OpenAI's Responses API. Each holds a call, and its result if the app asked for that.
ITEMS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)
APPROVAL = "mcp_approval_request"
APPROVED_ID = "mcpr_"  # How the id of a call begins that an earlier response asked for.
_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call")
_ANTHROPIC_IDS = ("srvtoolu_", "mcptoolu_")
# Gemini names a part by its only key.
_CODE = ("executable_code", "executableCode")
_CODE_RESULT = ("code_execution_result", "codeExecutionResult")


def ran_at_provider(call: dict[str, Any], name: str, call_id: str | None) -> bool:
    """Whether a call that is listed like any other was the provider's own."""
    marked = bool(call.get("providerExecuted") or call.get("builtin"))
    return marked or name in ITEMS or (call_id or "").startswith(_ANTHROPIC_IDS)


def ordinary_parts(part: dict[str, Any]) -> list[dict[str, Any]] | None:
    """A part that shows such a tool, as a call and a result of the usual kind; else None."""
    kind = part.get("type")
    if kind in ITEMS:
        return _responses_item(kind, part)
    if kind in _CALLS:
        arguments = first(part, "input", "arguments", "server_tool_call")
        return [_call(part.get("id"), part.get("name"), arguments)]
    if kind == "server_tool_call_response":
        body = first(part, kind, "response")
        return _result(part.get("id"), first(mapping(body), "results", "outputs", "output") or body)
    if isinstance(kind, str) and kind.endswith("_tool_result"):
        content = part.get("content")
        failed = part.get("is_error") or str(mapping(content).get("type")).endswith("_error")
        return _result(part.get("tool_use_id"), content, bool(failed))
    if kind is None and (code := first(part, *_CODE)):
        return [_call(None, "code_execution", code)]
    if kind is None and (outcome := mapping(first(part, *_CODE_RESULT))):
        failed = not str(outcome.get("outcome", "OK")).endswith("OK")
        return _result(None, outcome.get("output", ""), failed)
    return None


def approval_as_call(item: Any) -> Any:
    """A response that asks for a person's approval waits, as one that calls the app's tool does."""
    if mapping(item).get("type") != APPROVAL:
        return item
    return item | {"type": "function_call"}


def _responses_item(kind: str, item: dict[str, Any]) -> list[dict[str, Any]]:
    arguments = first(item, "arguments", "action")
    if arguments is None:
        arguments = {key: item[key] for key in ("queries", "code") if item.get(key)}
    error = item.get("error") or (item.get("status") == "failed" and "the call failed")
    result = error or first(item, "results", "outputs", "output")
    call_id = first(item, "approval_request_id", "id")
    call = _call(call_id, item.get("name") or kind, arguments)
    return [call, *_result(call_id, result, bool(error))]


def _call(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    return {"type": "tool_call", "id": call_id, "name": name, "input": arguments, "builtin": True}


def _result(call_id: Any, value: Any, failed: bool = False) -> list[dict[str, Any]]:
    """No result where the pages that the model read are encrypted, and only their titles shown."""
    if value is None or any("encrypted_content" in mapping(each) for each in sequence(value)):
        return []
    return [{"type": "tool_result", "id": call_id, "content": value, "is_error": failed}]
