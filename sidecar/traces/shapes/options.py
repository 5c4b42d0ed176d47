"""The settings of a request that decide what a model may reply, in each provider's words."""

from typing import Any

from sidecar.domain.chat import ToolChoice
from sidecar.parsing.json_values import clean
from sidecar.traces.shapes.values import first, mapping, name, sequence, structure

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_FORCING = ("required", "any", "tool", "function")


def read_tool_choice(value: Any) -> tuple[ToolChoice | None, tuple[str, ...]]:
    """Whether a call is forbidden or required, and the only tools that are allowed."""
    if not value or value == "auto":
        return None, ()
    choice = mapping(structure(value)) or {"type": value}
    choice = mapping(choice.get("allowed_tools")) or choice
    # Bedrock names the choice by its only key.
    kind = str(first(choice, "mode", "type") or next(iter(choice))).lower()
    if kind == "none":
        return "none", ()
    named = [*sequence(choice.get("allowed_function_names"))]
    for tool in map(mapping, sequence(choice.get("tools")) or [choice]):
        named.append(first(mapping(first(tool, "function", "tool")) or tool, "name", "toolName"))
    return "required" if kind in _FORCING else None, tuple(filter(None, map(name, named)))


def tool_choice_in(body: dict[str, Any]) -> Any:
    return (
        body.get("tool_choice")
        or mapping(body.get("tool_config")).get("function_calling_config")
        or mapping(body.get("toolConfig")).get("toolChoice")
    )


def read_effort(value: Any) -> str | None:
    return value.lower() if isinstance(value, str) and value.lower() in _EFFORTS else None


def effort_in(body: dict[str, Any]) -> str | None:
    holder = mapping(first(body, "reasoning", "output_config", "outputConfig", "thinking_config"))
    return read_effort(body.get("reasoning_effort") or first(holder, "effort", "thinking_level"))


def response_format_in(body: dict[str, Any]) -> dict[str, Any] | None:
    """In the shape of Chat Completions."""
    found = mapping(structure(body.get("response_format")))
    if not found:
        found = mapping(mapping(first(body, "text", "output_config")).get("format"))
        if gemini := mapping(body.get("response_json_schema")):
            found = {"schema": gemini}
        if "schema" in found:
            schema = {key: value for key, value in found.items() if key != "type"}
            found = {"type": "json_schema", "json_schema": {"name": "reply"} | schema}
    return clean(found) if found.get("type") in ("json_object", "json_schema") else None


def refers_to_stored_context(body: dict[str, Any]) -> bool:
    """Whether a request names a prompt or a cache that the provider holds."""
    return bool(mapping(body.get("prompt")).get("id") or body.get("cached_content"))


def holds_opaque_context(messages: Any) -> bool:
    """Whether some of them stand for text that only the provider can read."""
    for item in sequence(messages):
        if not isinstance(item, dict):
            continue
        kind = item.get("type")
        # Reasoning is never replayed, so a reference to it loses nothing more.
        if kind == "item_reference" and not str(item.get("id")).startswith("rs_"):
            return True
        parts = sequence(item.get("parts") or item.get("content"))
        if kind == "compaction" or any(mapping(p).get("type") == "compaction" for p in parts):
            return True
    return False
