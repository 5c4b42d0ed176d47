"""The Claude Agent SDK's own telemetry: GenAI spans, with the reply and tool inputs in logs."""

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts, ToolRun
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Log, Span
from sidecar.traces.shapes.tools import error_text, read_arguments, tool_run
from sidecar.traces.shapes.values import first, mapping, name, structure, text

_REPLY = "assistant_response"
_RESULT = "tool_result"
_SCOPE = "com.anthropic.claude_code."
_HIDDEN = "<REDACTED>"


def read_log(log: Log) -> SpanFacts | None:
    if not log.library.startswith(_SCOPE):
        return None
    attributes = log.event.attributes
    get = attributes.get
    if log.event.name == _REPLY:
        return SpanFacts(answer=answer) if (answer := _shown(get("response"))) else None
    if log.event.name != _RESULT:
        return None
    served = mapping(structure(get("tool_parameters"))).get("mcp_tool_name")
    failed = get("success") in ("false", False)
    run = ToolRun(
        name=name(served or get("tool_name")) or "tool",
        call_id=name(get("tool_use_id")),
        arguments=read_arguments(get("tool_input")),
        result_state="whole" if failed else "hidden",
        error=error_text(first(attributes, "error", "error_type")) if failed else None,
    )
    return SpanFacts(tool=run)


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    if span.name == "claude_code.interaction":
        return replace(
            reading, one_request=True, question=_shown(span.attributes.get("user_prompt"))
        )
    if span.name == "claude_code.tool" and (tool := reading.tool):
        for event in span.events:
            if event.name == "tool.output":
                output = first(event.attributes, "output", "content")
                tool = tool_run(span, tool.name, tool.call_id, tool.arguments, output)
        return replace(reading, tool=tool)
    return reading


def _shown(value: object) -> str | None:
    return None if value == _HIDDEN else text(value)


CONVENTION = Convention(
    prefixes=(_REPLY, _RESULT),
    read_log=read_log,
    amend=amend,
    libraries=(
        Library(
            name="the Claude Agent SDK",
            scopes=(_SCOPE,),
            content="set OTEL_LOG_USER_PROMPTS=1, OTEL_LOG_TOOL_DETAILS=1 and "
            "OTEL_LOG_TOOL_CONTENT=1, and send OTLP logs here as well as traces",
        ),
    ),
)
