"""Lays a conversation out for the APIs that take the system prompt apart, and blocks in turns."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.domain.chat import Message, ToolCall
from sidecar.domain.ids import digest
from sidecar.providers.server.api import Body

_PORTABLE_ID = re.compile(r"[\w-]{1,64}", re.ASCII)


class Dialogue(NamedTuple):
    system: list[Body]
    turns: list[tuple[str, list[Body]]]  # The role, and the blocks of its messages in a row.


def dialogue_of(
    messages: Sequence[Message],
    blocks_of: Callable[[int, Message], list[Body]],
    *,
    results_role: str = "user",
) -> Dialogue:
    """`blocks_of` gets each message with its place, and with no blank text: APIs refuse that."""
    dialogue = Dialogue([], [])
    # A system message in mid-conversation keeps its place, in the user's turn.
    roles = {"system": "user", "tool": results_role}
    for place, message in enumerate(messages):
        blocks, role = blocks_of(place, _portable(message)), roles.get(message.role, message.role)
        if message.role == "system" and not dialogue.turns:
            dialogue.system.extend(blocks)
        elif dialogue.turns and dialogue.turns[-1][0] == role:
            dialogue.turns[-1][1].extend(blocks)
        elif blocks:
            dialogue.turns.append((role, blocks))
    return dialogue


def _portable(message: Message) -> Message:
    return replace(
        message,
        content=message.content if (message.content or "").strip() else None,
        tool_calls=tuple(map(_portable_call, message.tool_calls)),
        tool_call_id=message.tool_call_id and _portable_id(message.tool_call_id),
    )


def _portable_call(call: ToolCall) -> ToolCall:
    """These APIs take only an object as arguments."""
    arguments = {} if call.arguments is None else call.arguments
    arguments = arguments if isinstance(arguments, dict) else {"input": arguments}
    return ToolCall(call.name, arguments, _portable_id(call.id or ""))


def _portable_id(call_id: str) -> str:
    return call_id if _PORTABLE_ID.fullmatch(call_id) else f"call_{digest(call_id)[:24]}"
