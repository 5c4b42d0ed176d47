"""Pairs tool calls with their results, and rebuilds a request that a strict server accepts."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.domain.part import Call, Said
from sidecar.traces.assembly.calls import Step
from sidecar.traces.shapes.steps import question_index


class Exchange(Struct):
    """A tool call and its result. Either may be missing from the trace."""

    call: ToolCall | None
    result: Said | None = None


def prompt_of(steps: Sequence[Step]) -> tuple[Said, ...]:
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
    return _restore_calls(messages, replies) if replies else messages


def exchanges_in(messages: Sequence[Said]) -> list[Exchange]:
    """The tool calls of the current turn. Those before the question belong to earlier answers."""
    index = question_index(tuple(messages))
    recent = messages if index is None else messages[index + 1 :]
    return [exchange for _, exchanges in _group(recent) for exchange in exchanges]


def request_of(call: Call, messages: Sequence[Said]) -> ChatRequest | None:
    """None unless every message of the prompt is there, in full and as text."""
    if not any(said.role == "user" for said in messages) or not all(map(_is_whole, messages)):
        return None
    rebuilt: list[Message] = []
    used_ids: set[str] = set()
    current = question_index(tuple(messages)) or 0
    history = _group(messages[:current])
    for position, (said, exchanges) in enumerate(history + _group(messages[current:])):
        pairs = [(each.call, each.result) for each in exchanges if each.call and each.result]
        if position >= len(history) and any(each.call is None for each in exchanges):
            return None
        calls = tuple(_strict_call(tool_call, used_ids) for tool_call, _ in pairs)
        if said and (said.content is not None or calls):
            rebuilt.append(Message(said.role, said.content, calls))
        for tool_call, (_, result) in zip(calls, pairs, strict=True):
            rebuilt.append(Message("tool", result.content, tool_call_id=tool_call.id))
    return ChatRequest(
        messages=tuple(rebuilt),
        tools=call.definitions,
        temperature=call.temperature,
        top_p=call.top_p,
        max_tokens=call.max_tokens if call.max_tokens and call.max_tokens > 0 else None,
        seed=call.seed,
        stop=call.stop,
        response_format=call.response_format,
    )


def _is_whole(said: Said) -> bool:
    has_text = said.content is not None or said.role == "assistant"
    return has_text and not said.cut and not said.media


def _strict_call(call: ToolCall, used_ids: set[str]) -> ToolCall:
    """Servers want arguments, and an id that no other call has."""
    call_id, number = call.id, len(used_ids)
    while call_id is None or call_id in used_ids:
        number += 1
        call_id = f"call_{number:04d}"
    used_ids.add(call_id)
    return ToolCall(call.name, {} if call.arguments is None else call.arguments, call_id)


def _group(messages: Sequence[Said]) -> list[tuple[Said | None, list[Exchange]]]:
    """Each message but a result, with the exchanges that it began."""
    runs: list[tuple[Said | None, list[Said]]] = []
    for said in messages:
        if said.role != "tool":
            runs.append((said, []))
        elif runs:
            runs[-1][1].append(said)
        else:
            runs.append((None, [said]))
    return [(said, _pair(said.tool_calls if said else (), results)) for said, results in runs]


def _pair(calls: tuple[ToolCall, ...], results: list[Said]) -> list[Exchange]:
    exchanges = [Exchange(call) for call in calls]
    unplaced = []
    for result in results:
        same_id = (each for each in exchanges if each.call and each.call.id == result.tool_call_id)
        exchange = next((each for each in same_id if each.result is None), None)
        if exchange and result.tool_call_id:
            exchange.result = result
        else:
            unplaced.append(result)
    # Some libraries record no ids, or an item's id in place of the call's.
    for result in unplaced:
        waiting = [each for each in exchanges if each.call and each.result is None]
        named = [each for each in waiting if each.call and each.call.name == result.name]
        exchange = next(iter(named or waiting), None)
        if exchange and exchange.call:
            exchange.call = replace(exchange.call, id=result.tool_call_id or exchange.call.id)
            exchange.result = result
        else:
            exchanges.append(Exchange(None, result))
    return exchanges


def _restore_calls(messages: tuple[Said, ...], replies: list[Said]) -> tuple[Said, ...]:
    """Put back the replies that asked for tools, where a prompt holds only their results."""
    restored: list[Said] = []
    asked: tuple[ToolCall, ...] = ()
    unused = [reply for reply in replies if reply.tool_calls]
    for said in messages:
        if said.role != "tool":
            asked = said.tool_calls
        elif said.tool_call_id and not _asks(asked, said):
            reply = next((each for each in unused if _asks(each.tool_calls, said)), None)
            if reply and not (asked and restored[-1].role != "tool"):
                unused.remove(reply)
                if restored and restored[-1] == Said("assistant", reply.content):
                    restored.pop()
                restored.append(reply)
                asked = reply.tool_calls
        restored.append(said)
    return tuple(restored)


def _asks(calls: tuple[ToolCall, ...], result: Said) -> bool:
    return any(call.id in (result.tool_call_id, f"fc_{result.tool_call_id}") for call in calls)
