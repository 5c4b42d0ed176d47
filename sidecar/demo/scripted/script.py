"""What a scripted app is asked, does and says."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar.domain.chat import ToolDefinition


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: dict[str, Any]
    result: Any


@dataclass(frozen=True)
class ScriptedTurn:
    """`fault` says what is wrong with it. The sidecar is never told."""

    question: str
    reply: str
    calls: Sequence[ScriptedCall] = ()
    documents: Sequence[dict[str, str]] = ()  # What a retriever found for the question.
    fault: str | None = None
    cut: bool = False  # The model ran into its limit of tokens.


Script = list[ScriptedTurn]  # One conversation.


@dataclass(frozen=True)
class ScriptedApp:
    service: str
    instructions: str
    conversations: list[Script]
    tools: tuple[ToolDefinition, ...] = ()
