"""Pairs tool calls with their results, and rebuilds a request that a strict server accepts."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.domain.parsed_span import Call, TracedMessage
from sidecar.traces.assembly.calls import LOOKBACK, ModelCall
from sidecar.traces.shapes.steps import question_index

UNNAMED_TOOL = "unknown"


class ToolExchange(Struct):
    """A tool call and its result. Either may be missing from the trace."""

    call: ToolCall | None
    result: TracedMessage | None = None
    step: ModelCall | None = None  # The model call that asked for it, if a span shows that.


class Round(Struct):
    """What a model said within a turn, and the tools that it asked for."""

    said: TracedMessage | None  # None for results whose calls were not recorded.
    exchanges: list[ToolExchange]


def prompt_of(steps: Sequence[ModelCall]) -> tuple[TracedMessage, ...]:
    """The last call's messages, with what the library left out taken from the calls before."""
    final = steps[-1]
    if not final.sees_end:
        return ()
    messages = final.call.messages
    replies = [step.call.reply for step in steps[:-1] if step.call.reply]
    if question_index(messages) is None:
        # The server holds the conversation, and each call sends only what is new.
        opening = [i for i, s in enumerate(steps) if question_index(s.call.messages) is not None]
        if opening and all(step.sees_end for step in steps[opening[-1] :]):
            first, *rest = steps[opening[-1] :]
            added = (said for step in rest for said in step.call.messages if said.role != "system")
            messages = (*first.call.messages, *added)
    if replies:
        messages = _restore_calls(messages, replies)
    return messages + final.call.hosted


def rounds_in(messages: Sequence[TracedMessage]) -> list[Round]:
    """The rounds of the current turn. Those before the question belong to earlier answers."""
    index = question_index(tuple(messages))
    recent = messages if index is None else messages[index + 1 :]
    return [
        Round(said if said and said.role == "assistant" else None, exchanges)
        for said, exchanges in _group(recent)
        if exchanges or (said and said.role == "assistant")
    ]


def exchanges_of(rounds: Iterable[Round]) -> list[ToolExchange]:
    return [exchange for each in rounds for exchange in each.exchanges]


def exchanges_in(messages: Sequence[TracedMessage]) -> list[ToolExchange]:
    return exchanges_of(rounds_in(messages))


def lacks_hosted_result(rounds: Iterable[Round]) -> bool:
    """Whether the provider ran a tool and kept its result to itself."""
    hosted = (each for each in rounds if each.said and each.said.hosted)
    return any(exchange.result is None for exchange in exchanges_of(hosted))


def request_of(
    call: Call, messages: Sequence[TracedMessage], rounds: Sequence[Round]
) -> ChatRequest | None:
    """None unless every message is there, in full and as text. `rounds` are those in them."""
    if not any(said.role == "user" for said in messages) or not all(map(_is_whole, messages)):
        return None
    if any(each.call is None for each in exchanges_of(rounds)) or lacks_hosted_result(rounds):
        return None
    return None if lacks_schema(call, messages) else _rebuilt(call, messages)


def lacks_schema(call: Call, messages: Sequence[TracedMessage]) -> bool:
    """JSON that no message asks for was asked for by a schema, which alone says what to write."""
    if not call.json_output or call.response_format:
        return False
    asking = (said.content or "" for said in messages if said.role in ("system", "user"))
    return not any("json" in text.lower() for text in asking)


def partial_request_of(
    call: Call, messages: Sequence[TracedMessage], question: str | None
) -> ChatRequest | None:
    """Whatever was recorded, to be read and never replayed. None if that is nothing."""
    if not any(said.content or said.tool_calls for said in messages):
        return None
    if call.flaw in ("end_dropped", "end_cut"):
        # Readers take the last user message for the question, and it may be an older one.
        index = question_index(tuple(messages))
        last = "" if index is None else messages[index].content or ""
        if question is None or question not in last:
            messages = (*messages, TracedMessage("user", question))
    return _rebuilt(call, messages)


def _rebuilt(call: Call, messages: Sequence[TracedMessage]) -> ChatRequest:
    used_ids: set[str] = set()
    rebuilt: list[Message] = []
    for said, begun in _group(messages):
        if said and not begun and said.content is not None:
            rebuilt.append(Message(said.role, said.content))
        else:
            rebuilt += _strict_messages(said, begun, used_ids)
    vague = call.json_output and not call.response_format
    return ChatRequest(
        messages=tuple(rebuilt),
        tools=call.definitions,
        temperature=call.temperature,
        top_p=call.top_p,
        max_tokens=call.max_tokens if call.max_tokens and call.max_tokens > 0 else None,
        seed=call.seed,
        stop=call.stop,
        response_format=call.response_format or ({"type": "json_object"} if vague else None),
        schema_unknown=vague,
        tool_choice=call.tool_choice,
        allowed_tools=call.allowed_tools,
        reasoning_effort=call.reasoning_effort,
    )


def _is_whole(said: TracedMessage) -> bool:
    has_text = said.content is not None or said.role == "assistant"
    return has_text and not said.cut and not said.media


def _strict_messages(
    said: TracedMessage | None, exchanges: list[ToolExchange], used_ids: set[str]
) -> list[Message]:
    """A message and the results after it. A call with no result is left out."""
    calls, results = [], []
    for exchange in exchanges:
        if result := exchange.result:
            # Some libraries record an earlier turn's results without the calls that led to them.
            asked = exchange.call or ToolCall(result.name or UNNAMED_TOOL, id=result.tool_call_id)
            calls.append(_strict_call(asked, used_ids))
            results.append(Message("tool", result.content, (), calls[-1].id, result.failed))
    if said and said.role != "assistant":
        opening = Message(said.role, said.content)
        return [opening, Message("assistant", None, tuple(calls)), *results] if calls else [opening]
    content = said.content if said else None
    if content is None and not calls:
        return []
    return [Message("assistant", content, tuple(calls)), *results]


def _strict_call(call: ToolCall, used_ids: set[str]) -> ToolCall:
    """Servers want arguments, and an id that no other call has."""
    call_id, number = call.id, len(used_ids)
    while call_id is None or call_id in used_ids:
        number += 1
        call_id = f"call_{number:04d}"
    used_ids.add(call_id)
    return ToolCall(call.name, {} if call.arguments is None else call.arguments, call_id)


def _group(
    messages: Sequence[TracedMessage],
) -> list[tuple[TracedMessage | None, list[ToolExchange]]]:
    """Each message but a result, with the exchanges that it began."""
    runs: list[tuple[TracedMessage | None, list[TracedMessage]]] = []
    for said in messages:
        if said.role != "tool":
            runs.append((said, []))
        elif runs:
            runs[-1][1].append(said)
        else:
            runs.append((None, [said]))
    return [(said, _pair(said.tool_calls if said else (), results)) for said, results in runs]


def _pair(calls: tuple[ToolCall, ...], results: list[TracedMessage]) -> list[ToolExchange]:
    if not calls and not results:
        return []
    if len(calls) == len(results) == 1 and calls[0].id and calls[0].id == results[0].tool_call_id:
        return [ToolExchange(calls[0], results[0])]
    exchanges = [ToolExchange(call) for call in calls]
    # Reversed, so that `pop` gives the first of the calls that share an id.
    by_id: dict[str | None, list[ToolExchange]] = {}
    for call, exchange in zip(reversed(calls), reversed(exchanges), strict=True):
        by_id.setdefault(call.id, []).append(exchange)
    unplaced = []
    for result in results:
        if result.tool_call_id and (same_id := by_id.get(result.tool_call_id)):
            same_id.pop().result = result
        else:
            unplaced.append(result)
    # Some libraries record no ids, or an item's id in place of the call's.
    pairs = zip(calls, exchanges, strict=True)
    waiting = [(call, each) for call, each in pairs if each.result is None] if unplaced else []
    for result in unplaced:
        if not waiting:
            exchanges.append(ToolExchange(None, result))
            continue
        names = [call.name for call, _ in waiting[:LOOKBACK]]
        call, exchange = waiting.pop(names.index(result.name) if result.name in names else 0)
        exchange.call, exchange.result = replace(call, id=result.tool_call_id or call.id), result
    return exchanges


def _restore_calls(
    messages: tuple[TracedMessage, ...], replies: list[TracedMessage]
) -> tuple[TracedMessage, ...]:
    """Put back the replies that asked for tools, where a prompt holds only their results."""
    askers = {call_id: reply for reply in replies for call_id in _call_ids(reply)}
    restored: list[TracedMessage] = []
    asked: set[str] = set()
    for said in messages:
        if said.role != "tool":
            asked = _call_ids(said) if said.tool_calls else set()
        elif said.tool_call_id not in asked and (reply := askers.get(said.tool_call_id or "")):
            previous = restored[-1] if restored else None
            if not (previous and previous.tool_calls):
                if previous == TracedMessage("assistant", reply.content):
                    restored.pop()
                restored.append(reply)
                asked = _call_ids(reply)
        restored.append(said)
    return tuple(restored)


def _call_ids(said: TracedMessage) -> set[str]:
    """Some libraries record the id of a Responses API item, which may be its call's with `fc_`."""
    return {call.id.removeprefix("fc_") for call in said.tool_calls if call.id}
