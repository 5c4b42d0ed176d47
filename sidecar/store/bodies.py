"""The body of an answer's text, in which what the turn says twice is written once."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import Message
from sidecar.domain.turn import ToolUse, Turn
from sidecar.store.layers import AnswerParts, Layer, layer_between
from sidecar.store.requests import OwnRequest, cut, joined

RequestField = Literal["request", "partial_request", "call_request"]

# Compression finds plain repeats, but not JSON that is parsed in one place and quoted in another.
_LEAST_RESULT = 64

_encode = msgspec.json.Encoder().encode
_parse = msgspec.json.Decoder().decode


class Body(Struct, omit_defaults=True):
    """Places are those in the own messages of the final call."""

    layer: Layer
    final: OwnRequest | None = None
    is_partial: bool = False  # `final` is the turn's `partial_request`.
    call: OwnRequest | None = None
    question_at: int | None = None  # The message whose content is the question.
    # By a tool's number, the message that holds its result: as it is, or as JSON.
    plain_results: dict[int, int] = {}
    json_results: dict[int, int] = {}


class CutText(NamedTuple):
    body: Body
    chains: dict[str, list[bytes]]  # By the column that names each.


def body_of(bare: AnswerParts, whole: AnswerParts) -> CutText:
    """All that `bare` lacks, but for the question, the reply and what is shared."""
    turn, body, chains = whole.turn, Body(Layer()), {}
    rest: dict[str, Any] = {"question": None, "answer": None, "call_request": None}
    if turn.call_request:
        body.call, chains["call_prompt"], chains["call_history"] = cut(turn.call_request, turn)
    if request := turn.request or turn.partial_request:
        own, chains["prompt"], chains["history"] = cut(request, turn)
        body.is_partial = turn.request is None
        rest[_final_field(body)] = None
        rest["tools"] = _without_results(turn.tools, own.rest.messages, body)
        body.question_at = _place_of(turn.question, own.rest.messages)
        body.final = _with_content(own, body.question_at, None)
    body.layer = layer_between(bare, whole._replace(turn=replace(turn, **rest)))
    return CutText(body, {name: chain for name, chain in chains.items() if chain})


def with_results(turn: Turn, body: Body) -> Turn:
    if not body.final or not (body.plain_results or body.json_results):
        return turn
    tools, messages = list(turn.tools), body.final.rest.messages
    for number, place in body.plain_results.items():
        tools[number] = replace(tools[number], result=messages[place].content)
    for number, place in body.json_results.items():
        tools[number] = replace(tools[number], result=_parse(messages[place].content or ""))
    return replace(turn, tools=tuple(tools))


def with_requests(turn: Turn, body: Body, chains: Mapping[str, Sequence[bytes]]) -> Turn:
    found = {}
    if body.final:
        own = _with_content(body.final, body.question_at, turn.question)
        found[_final_field(body)] = joined(own, chains["prompt"], chains["history"])
    if body.call:
        found["call_request"] = joined(body.call, chains["call_prompt"], chains["call_history"])
    return replace(turn, **found)


def _final_field(body: Body) -> RequestField:
    return "partial_request" if body.is_partial else "request"


def _place_of(question: str | None, messages: Sequence[Message]) -> int | None:
    users = ((at, each) for at, each in enumerate(messages) if each.role == "user")
    return next((at for at, each in users if each.content == question), None)


def _with_content(own: OwnRequest, place: int | None, content: str | None) -> OwnRequest:
    if place is None:
        return own
    messages = list(own.rest.messages)
    messages[place] = replace(messages[place], content=content)
    return replace(own, rest=replace(own.rest, messages=tuple(messages)))


def _without_results(
    tools: tuple[ToolUse, ...], messages: Sequence[Message], body: Body
) -> tuple[ToolUse, ...]:
    """Notes in `body` where each result that it takes out can be found."""
    plain = {
        each.content: at
        for at, each in enumerate(messages)
        if each.role == "tool" and each.content and len(each.content) >= _LEAST_RESULT
    }
    if not plain:
        return tools
    as_json = {_rewritten(text): at for text, at in plain.items() if text[0] in "[{"}
    left = list(tools)
    for number, use in enumerate(tools):
        if isinstance(use.result, str) and use.result in plain:
            body.plain_results[number] = plain[use.result]
        elif as_json and (place := as_json.get(_encode(use.result))) is not None:
            body.json_results[number] = place
        else:
            continue
        left[number] = replace(use, result=None)
    return tuple(left)


def _rewritten(text: str) -> bytes | None:
    try:
        return _encode(_parse(text))
    except (msgspec.DecodeError, RecursionError):
        return None
