"""Cuts a request into what other requests repeat and what is its own, and joins it again."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Message
from sidecar.domain.turn import Turn

# In bytes. Below these a row of its own would cost about as much as it saves.
_LEAST_PROMPT = 512
_LEAST_HISTORY = 1024
_SAMPLE = 60

_encode = msgspec.json.Encoder().encode
_piece = msgspec.json.Decoder(ChatRequest).decode


class OwnRequest(Struct, frozen=True, omit_defaults=True):
    """What is left of a request without its shared pieces, each of which is a `ChatRequest`."""

    rest: ChatRequest
    history_at: int = 0  # The place in the messages of `rest` where the history belongs.


class CutRequest(NamedTuple):
    own: OwnRequest
    prompt: list[bytes]  # The tool definitions and the system prompt.
    history: list[bytes]


def cut(request: ChatRequest, turn: Turn) -> CutRequest:
    """The history is a chain of its own, since many system prompts change with each turn."""
    messages, tools, prompt = request.messages, request.tools, []
    lead = next((at for at, each in enumerate(messages) if each.role != "system"), len(messages))
    system, dialogue = messages[:lead], messages[lead:]
    if tools and len(piece := _encode(ChatRequest((), tools))) >= _LEAST_PROMPT:
        prompt, tools = [piece], ()
    piece = _encode(ChatRequest(system))
    if len(piece) >= _LEAST_PROMPT and not _quotes_retrieval(system, turn):
        prompt, system = [*prompt, piece], ()
    history, taken = _pieces(dialogue[: _question_place(dialogue, turn.question)])
    if prompt or history:
        request = replace(request, messages=(*system, *dialogue[taken:]), tools=tools)
    return CutRequest(OwnRequest(request, len(system) if history else 0), prompt, history)


def joined(own: OwnRequest, prompt: Sequence[bytes], history: Sequence[bytes]) -> ChatRequest:
    rest, at, opening = own.rest, own.history_at, list(map(_piece, prompt))
    messages = (
        *(message for piece in opening for message in piece.messages),
        *rest.messages[:at],
        *(message for piece in history for message in _piece(piece).messages),
        *rest.messages[at:],
    )
    tools = rest.tools or tuple(tool for piece in opening for tool in piece.tools)
    return replace(rest, messages=messages, tools=tools)


def _pieces(earlier: Sequence[Message]) -> tuple[list[bytes], int]:
    """And how many messages they hold. A cut depends only on what is before it, so turns agree."""
    pieces, taken, size = [], 0, 0
    waiting: list[Raw] = []
    for encoded in map(_encode, earlier):
        waiting.append(Raw(encoded))
        if (size := size + len(encoded)) >= _LEAST_HISTORY:
            pieces.append(_encode({"messages": waiting}))
            taken, waiting, size = taken + len(waiting), [], 0
    return pieces, taken


def _question_place(messages: Sequence[Message], question: str | None) -> int:
    """Some agents send tool results as the user's messages, and those are no earlier turns."""
    users = [at for at in reversed(range(len(messages))) if messages[at].role == "user"]
    asking = (at for at in users if question and question in (messages[at].content or ""))
    return next(asking, users[0] if users else 0)


def _quotes_retrieval(system: Sequence[Message], turn: Turn) -> bool:
    """Such a prompt is not repeated, and compresses best beside the documents that it holds."""
    found = (use.result for use in turn.tools if use.retriever and isinstance(use.result, list))
    texts = (each.get("content") for hits in found for each in hits[:1] if isinstance(each, dict))
    return any(
        text[:_SAMPLE] in (message.content or "")
        for text in texts
        if isinstance(text, str) and text
        for message in system
    )
