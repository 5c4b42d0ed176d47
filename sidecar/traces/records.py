"""Records, from apps that have no tracing."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.ids import canonical_trace_id, digest
from sidecar.domain.parsed_span import Call, TracedMessage
from sidecar.domain.record import Record, RecordTool
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import Gap, ToolUse, Turn
from sidecar.parsing.literals import parse_result, parse_value
from sidecar.parsing.records import invalid_record, read_record
from sidecar.traces.assembly.calls import LOOKBACK
from sidecar.traces.assembly.conversation import (
    Round,
    ToolExchange,
    exchanges_of,
    partial_request_of,
    request_of,
    rounds_in,
)
from sidecar.traces.assembly.ordering import unseen_call
from sidecar.traces.assembly.tools import use_of
from sidecar.traces.shapes.calls import early_stop, pair_tokens, read_definitions, read_finish
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.steps import question_index
from sidecar.traces.shapes.tools import error_text, state_of
from sidecar.traces.times import EARLIEST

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


def checked_record(value: Any) -> Record:
    """`read_record`, which also refuses messages that lack the question or the reply."""
    record = read_record(value)
    given = record.messages or []
    if record.answer is None:
        last = read_messages(given[-1:])[-1:]
        if not last or not _is_reply(last[0]):
            raise invalid_record(
                f"`messages` end with {_described(last)}, so there is no reply; end them with the "
                "assistant's reply, or send `answer`"
            )
    said = (each for message in reversed(given) for each in read_messages([message]))
    if record.question is None and not any(
        s.role == "user" and s.content is not None for s in said
    ):
        raise invalid_record(
            "`messages` hold no message with the role `user` and content, so there is no "
            "question; add it, or send `question`"
        )
    return record


def turn_of(record: Record) -> Turn:
    definitions, _ = read_definitions(record.tool_definitions)
    question, answer, messages = _conversation(record)
    if messages and messages[-1].role == "user":
        messages += _tool_messages(record, definitions)
    rounds, call = rounds_in(messages), Call(definitions=definitions)
    tools, steps = _tools_and_steps(record, rounds)
    request = request_of(call, messages, rounds)
    asked_alone = ChatRequest((Message("user", question),), definitions)
    tokens = pair_tokens(record.token_logprobs, None)
    gaps: dict[Gap, str] = {}
    partial = None
    if not record.messages and not tools:
        request = asked_alone
        gaps["prompt"] = _QUESTION_ALONE
    if tokens is None:
        gaps["logprobs"] = _NO_LOGPROBS
    if request is None:
        gaps["request"] = _BAD_MESSAGES if record.messages else _NO_MESSAGES
        partial = partial_request_of(call, messages, question)
        partial = partial or (asked_alone if definitions else None)
    if tools:
        gaps["call_logprobs"] = _NO_CALL_LOGPROBS
    if tools and not definitions:
        gaps["tool_definitions"] = _NO_DEFINITIONS
    time = _in_utc(record.time)
    return Turn(
        id=record.id or digest(record),
        service=record.service or DEFAULT_SERVICE,
        time=time,
        zone_unknown=bool(time and record.time and record.time.tzinfo is None),
        model=record.model,
        request_model=record.model,
        trace_id=record.trace_id and canonical_trace_id(record.trace_id),
        response_id=record.response_id,
        session_id=record.session_id,
        user_ids=(record.user_id,) if record.user_id else (),
        tags=record.tags or {},
        own_signals=record.signals or {},
        question=question,
        answer=answer,
        tokens=tokens,
        tools=tools,
        steps=(*steps, _reply_step(record)),
        request=request,
        partial_request=partial,
        gaps=gaps,
    )


def _is_reply(said: TracedMessage) -> bool:
    return said.role == "assistant" and not said.tool_calls


def _described(last: Sequence[TracedMessage]) -> str:
    if not last:
        return "a message that has no known `role`"
    return "a tool call" if last[0].tool_calls else f"a message of role `{last[0].role}`"


def _conversation(record: Record) -> tuple[str | None, str | None, tuple[TracedMessage, ...]]:
    """The question, the answer, and the messages without the answer."""
    messages, question, answer = read_messages(record.messages), record.question, record.answer
    index = question_index(messages)
    last_asked = None if index is None else messages[index].content
    if messages and _is_reply(messages[-1]):
        said = messages[-1].content or ""
        if answer is None or answer.strip() == said.strip():
            answer, messages = said if answer is None else answer, messages[:-1]
        elif question and question not in (last_asked or ""):  # They hold only earlier turns.
            messages += (TracedMessage("user", question),)
    return last_asked if question is None else question, answer, messages


def _tool_messages(record: Record, offered: Sequence[ToolDefinition]) -> tuple[TracedMessage, ...]:
    """What followed messages that stop at the question. A tool not offered fed the prompt."""
    names = {definition.name for definition in offered}
    said: list[TracedMessage] = []
    for number, tool in enumerate(record.tools or ()):
        result = tool.error if tool.result is None else tool.result
        failed = tool.error is not None or parse_result(result)[1]
        if tool.name in names:
            call = ToolCall(tool.name, parse_value(tool.arguments), f"call_{number}")
            text = result if isinstance(result, str | None) else json.dumps(result)
            said += [
                TracedMessage("assistant", tool_calls=(call,)),
                TracedMessage("tool", text, tool_call_id=call.id, failed=failed),
            ]
    return tuple(said)


def _tools_and_steps(
    record: Record, rounds: Sequence[Round]
) -> tuple[tuple[ToolUse, ...], list[TurnStep]]:
    """The steps up to the reply. `tools` outrank what the messages show of the same calls."""
    tools = list(map(_tool, record.tools or ()))
    steps: list[TurnStep] = []
    if not record.messages:
        for place, use in enumerate(tools):
            steps += [unseen_call(record.model), TurnStep("tool", use.name, place)]
        return tuple(tools), steps
    unasked = list(range(len(tools)))
    places = {id(each): _take(unasked, tools, each) for each in exchanges_of(rounds)}
    steps += [TurnStep("tool", tools[place].name, place) for place in unasked]
    for each in rounds:
        if each.said:
            steps.append(unseen_call(record.model, each.said.content))
        steps += [
            TurnStep("tool", tools[p].name, p) for p in (places[id(e)] for e in each.exchanges)
        ]
    return tuple(tools), steps


def _take(unasked: list[int], tools: list[ToolUse], exchange: ToolExchange) -> int:
    """The place in `tools` of a call that the messages show. It is added if they lack it."""
    shown = use_of(exchange)
    named = [place for place in unasked[:LOOKBACK] if tools[place].name == shown.name]
    if not named:
        tools.append(shown)
        return len(tools) - 1
    place = next((each for each in named if tools[each].arguments == shown.arguments), named[0])
    unasked.remove(place)
    return place


def _reply_step(record: Record) -> TurnStep:
    last = record.messages[-1] if record.messages else {}
    finish = read_finish(record.finish_reason or last.get("finish_reason"))
    return TurnStep("model", record.model, finish=early_stop(finish))


def _tool(tool: RecordTool) -> ToolUse:
    arguments, (result, failed) = parse_value(tool.arguments), parse_result(tool.result)
    if failed:
        return ToolUse(tool.name, arguments, error=tool.error or error_text(result))
    return ToolUse(tool.name, arguments, result, tool.error, state_of(result))


def _in_utc(time: datetime | None) -> datetime | None:
    if time is None:
        return None
    try:
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        return None
    return time if time > EARLIEST else None
