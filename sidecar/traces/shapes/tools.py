"""Arguments, results and errors of tools and retrievers, out of their frameworks' wrappers."""

import re
from typing import Any, Literal

from sidecar.domain.parsed_span import ToolRun
from sidecar.parsing.json_values import clean
from sidecar.parsing.literals import parse_result, parse_value
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.messages import unwrap_langchain
from sidecar.traces.shapes.values import (
    REDACTED,
    as_json,
    first,
    looks_cut,
    mapping,
    name,
    number,
    sequence,
    text,
)

MAX_ERROR_LENGTH = 1000

_CONTENT_KEYS = ("content", "page_content", "pageContent", "text")
_DOCUMENT_KEYS = frozenset({"id", "score", "metadata", "type", *_CONTENT_KEYS})
_CALL_WRAPPER = frozenset({"args", "kwargs", "sanitize_inputs_outputs"})
# Frameworks raise these to wait for a person or to hand over. Tracers record them as errors.
_PAUSE = re.compile(
    r"\W*(?:[\w.]+\.)?(?:(?:Graph|Node)?Interrupt|ApprovalRequired|CallDeferred|ParentCommand)"
    r"(?:[:(]|$)"
)


def tool_run(span: Span, tool: Any, call_id: Any, arguments: Any, output: Any) -> ToolRun:
    hidden = output is None or output == REDACTED
    outer, failed = parse_result(None if hidden else clean(output))
    inner, wrapper = _unwrap_result(outer)
    result, inner_failed = parse_result(inner) if wrapper else (inner, False)
    error = error_of(span)
    if paused := error is not None and _is_pause(span, error):
        error, result, hidden = None, None, True
    elif failed or inner_failed or _is_marked_failed(span, wrapper):
        error = error or error_text(result)
    error = error and fuller_error(error, result)
    return ToolRun(
        name=name(tool) or name(span.name) or "tool",
        call_id=name(call_id or wrapper.get("tool_call_id")),
        arguments=read_arguments(arguments),
        result=None if error else result,
        result_state="whole" if error else "hidden" if hidden else state_of(result),
        error=error,
        paused=paused,
    )


def retrieval(
    span: Span,
    source: Any,
    query: Any,
    output: Any,
    kind: Literal["retriever", "reranker"] = "retriever",
) -> ToolRun:
    hidden = output is None or output == REDACTED
    result, failed = parse_result(None if hidden else clean(output))
    error = error_of(span) or (error_text(result) if failed else None)
    if isinstance(result, dict) and result.keys() <= {"documents", "count"}:
        result = result.get("documents")
    return ToolRun(
        name=name(source) or name(span.name) or kind,
        kind=kind,
        arguments=read_arguments(query),
        result=[_document(item) for item in result] if isinstance(result, list) else result,
        result_state="hidden" if hidden else state_of(result),
        error=error,
    )


def read_arguments(value: Any) -> Any:
    """Arguments, without the `args` and `kwargs` that decorators record them under."""
    if value == REDACTED:
        return None
    value = parse_value(clean(value))
    if isinstance(value, dict) and value and value.keys() <= _CALL_WRAPPER:
        positional, named = sequence(value.get("args")), mapping(value.get("kwargs"))
        if not positional and "kwargs" in value:
            value = named
        elif len(positional) == 1 and not named:
            value = positional[0]
    return value


def state_of(result: Any) -> Literal["whole", "cut"]:
    return "cut" if isinstance(result, str) and looks_cut(result) else "whole"


def error_of(span: Span, unfinished: bool = False) -> str | None:
    """Why a span failed, without the stack trace; None if it did not.

    An exception alone may have been handled, so it counts only for work that is `unfinished`.
    """
    kind = span.attributes.get("error.type")
    if span.status_error is None and not kind and not (unfinished and span.events):
        return None
    raised = [event.attributes for event in span.events if event.name == "exception"]
    if span.status_error is None and not kind and not raised:
        return None
    message = raised[-1].get("exception.message") if raised else None
    return error_text(_before_traceback(message) or _before_traceback(span.status_error) or kind)


def _before_traceback(message: Any) -> Any:
    if not isinstance(message, str):
        return message
    before, found, _ = message.partition("Traceback (most recent call last)")
    return before.strip() or (found and message.strip().rpartition("\n")[2])


def fuller_error(error: str, result: Any) -> str:
    """A span may give only a code, such as TOOL_ERROR, where the tool's result has the message."""
    message = first(result, "error", "message") if isinstance(result, dict) else result
    return (
        error_text(message)
        if error.isidentifier() and isinstance(message, str) and message
        else error
    )


def error_text(value: Any) -> str:
    if not value:
        return "failed with no message"
    return (text(value) or as_json(value))[:MAX_ERROR_LENGTH]


def _is_pause(span: Span, error: str) -> bool:
    kinds = [event.attributes.get("exception.type") for event in span.events]
    names = (error, span.status_error, span.attributes.get("error.type"), *kinds)
    return any(isinstance(each, str) and _PAUSE.match(each) for each in names)


def _is_marked_failed(span: Span, wrapper: dict[str, Any]) -> bool:
    status = wrapper.get("status") or span.attributes.get("gen_ai.tool.status")
    return status == "error" or bool(first(wrapper, "is_error", "isError"))


def _unwrap_result(value: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(value, list) and len(value) == 1:  # A block of Bedrock's, as Strands has it.
        block = mapping(value[0])
        if block.keys() in ({"text"}, {"json"}):
            return first(block, "text", "json"), block
    if not isinstance(value, dict):
        return value, {}
    if "raw_output" in value and "tool_name" in value:  # LlamaIndex
        return value["raw_output"], value
    message = unwrap_langchain(value)
    if "tool_call_id" in message and "content" in message:
        return message["content"], message
    return value, {}


def _document(item: Any) -> dict[str, Any]:
    if isinstance(item, list) and len(item) == 2 and number(item[1]) is not None:
        return _document(item[0]) | {"score": number(item[1])}
    if not isinstance(item, dict):
        return {"content": item}
    item = unwrap_langchain(item)
    extras = {key: value for key, value in item.items() if key not in _DOCUMENT_KEYS}
    metadata = mapping(parse_value(item.get("metadata"))) | extras
    score = number(item.get("score"))
    document = {
        "id": item.get("id"),
        "content": first(item, *_CONTENT_KEYS),
        "score": number(metadata.pop("score", None)) if score is None else score,
        "metadata": metadata or None,
    }
    return {key: value for key, value in document.items() if value not in (None, REDACTED)}
