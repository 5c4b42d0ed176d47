"""The ordered steps of a turn: model calls, tool calls and sub-agents."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

# Why a model stopped before it had finished.
EarlyStop = Literal["length", "filtered", "broken"]


class TurnStep(Struct, frozen=True, omit_defaults=True):
    """One step. A turn's steps are numbered from 0, and its reply is the last."""

    kind: Literal["model", "tool", "agent"]
    name: str | None = None  # Of the model, the tool or the sub-agent.
    tool: int | None = None  # A tool step's place in `Turn.tools`.
    parent: int | None = None  # The number of the step that it ran inside.
    text: str | None = None  # What a model call said. The reply's text is `Turn.answer`.
    start: datetime | None = None
    end: datetime | None = None
    error: str | None = None  # Of a model call or a sub-agent. A tool's is in `Turn.tools`.
    finish: EarlyStop | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
