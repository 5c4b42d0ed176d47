"""Records, from apps that have no tracing."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.literals import parse_value
from sidecar.domain.part import Call, Said
from sidecar.domain.record import Record, RecordTool
from sidecar.domain.turn import Gap, ToolUse, Turn
from sidecar.domain.values import canonical_trace_id, digest
from sidecar.traces.assembly.conversation import exchanges_in, request_of
from sidecar.traces.assembly.tools import use_of
from sidecar.traces.shapes.calls import pair_tokens, read_definitions
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.steps import question_index
from sidecar.traces.shapes.tools import state_of

DEFAULT_SERVICE = "default"

_NO_LOGPROBS = "the record has no token_logprobs: ask the model for logprobs and send them"
_NO_CALL_LOGPROBS = (
    "a record cannot hold a tool call's logprobs: trace the app, and use "
    "sidecar.sdk.record_logprobs(response)"
)
_NO_MESSAGES = "the record has no messages to replay: send the final call's messages"
_QUESTION_ALONE = "the record has no messages, so a replay asks the question alone: send them"
_BAD_MESSAGES = (
    "the record's messages cannot be replayed: send OpenAI chat messages with text only, a user "
    "message, and each tool result after its call"
)
_NO_DEFINITIONS = "the record has no tool_definitions: send the tools that the model was offered"


def turn_of(record: Record) -> Turn:
    answer_id, record = record.id or digest(record), _with_question_and_answer(record)
    definitions, _ = read_definitions(record.tool_definitions)
    messages = _prompt(record)
    if messages and messages[-1].role == "user":
        messages += _tool_messages(record, definitions)
    tools = tuple(map(_tool, record.tools or ())) or tuple(map(use_of, exchanges_in(messages)))
    request = request_of(Call(definitions=definitions), messages, exchanges_in(messages))
    tokens = pair_tokens(record.token_logprobs, None)
    gaps: dict[Gap, str] = {}
    if not record.messages and not tools:
        request = ChatRequest((Message("user", record.question),), definitions)
        gaps["prompt"] = _QUESTION_ALONE
    if tokens is None:
        gaps["logprobs"] = _NO_LOGPROBS
    if request is None:
        gaps["request"] = _BAD_MESSAGES if record.messages else _NO_MESSAGES
    if tools:
        gaps["call_logprobs"] = _NO_CALL_LOGPROBS
    if tools and not definitions:
        gaps["tool_definitions"] = _NO_DEFINITIONS
    return Turn(
        id=answer_id,
        service=record.service or DEFAULT_SERVICE,
        time=_in_utc(record.time),
        model=record.model,
        request_model=record.model,
        trace_id=record.trace_id and canonical_trace_id(record.trace_id),
        response_id=record.response_id,
        session_id=record.session_id,
        tags=record.tags or {},
        own_signals=record.signals or {},
        question=record.question,
        answer=record.answer,
        tokens=tokens,
        tools=tools,
        request=request,
        gaps=gaps,
    )


def _with_question_and_answer(record: Record) -> Record:
    """Those that the record leaves out are read from its messages."""
    if record.question is not None and record.answer is not None:
        return record
    messages, question, answer = read_messages(record.messages), record.question, record.answer
    if question is None and (index := question_index(messages)) is not None:
        question = messages[index].content
    if answer is None and messages and messages[-1].role == "assistant":
        answer = messages[-1].content
    return replace(record, question=question, answer=answer)


def _prompt(record: Record) -> tuple[Said, ...]:
    """The messages, without the answer, which apps often append before they send them."""
    messages = read_messages(record.messages)
    if messages and messages[-1] == Said("assistant", record.answer):
        return messages[:-1]
    return messages


def _tool_messages(record: Record, offered: Sequence[ToolDefinition]) -> tuple[Said, ...]:
    """What followed messages that stop at the question. A tool not offered fed the prompt."""
    names = {definition.name for definition in offered}
    said: list[Said] = []
    for number, tool in enumerate(record.tools or ()):
        result = tool.error if tool.result is None else tool.result
        if tool.name in names:
            call = ToolCall(tool.name, parse_value(tool.arguments), f"call_{number}")
            text = result if isinstance(result, str | None) else json.dumps(result)
            said += [
                Said("assistant", tool_calls=(call,)),
                Said("tool", text, tool_call_id=call.id),
            ]
    return tuple(said)


def _tool(tool: RecordTool) -> ToolUse:
    result = parse_value(tool.result)
    return ToolUse(tool.name, parse_value(tool.arguments), result, tool.error, state_of(result))


def _in_utc(time: datetime | None) -> datetime | None:
    if time is None:
        return None
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        return None
