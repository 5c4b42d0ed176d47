"""What one span or log record says, kept until its trace can be assembled."""

from typing import Any, Literal

from msgspec import Struct

from sidecar.domain.chat import Role, Token, ToolCall, ToolDefinition

# Why the messages of a call are not the whole prompt.
Flaw = Literal["start_dropped", "end_dropped", "end_cut", "server_history", "output_tool"]


class Said(Struct, frozen=True, omit_defaults=True):
    """A message as traced. `content` is None when it has no text or the text was not recorded."""

    role: Role
    content: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None  # Of the tool that a result came from.
    failed: bool = False
    cut: bool = False
    media: bool = False  # An image, sound or file was replaced with a placeholder.


class Call(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One model call, or as much of it as one span or log record holds."""

    messages: tuple[Said, ...] = ()
    flaw: Flaw | None = None
    reply: Said | None = None
    finish: Literal["tools", "stop"] | None = None
    error: str | None = None
    tokens: tuple[Token, ...] | None = None
    response_cut: bool = False  # The raw response, which holds any logprobs, is incomplete.
    definitions: tuple[ToolDefinition, ...] = ()
    definitions_cut: bool = False
    model: str | None = None
    request_model: str | None = None
    response_id: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    response_format: dict[str, Any] | None = None


class ToolRun(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One run of a tool, a retriever or a reranker."""

    name: str
    kind: Literal["tool", "retriever", "reranker"] = "tool"
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    result_state: Literal["whole", "cut", "hidden"] = "whole"
    error: str | None = None


class Logprobs(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Logprobs found away from their call: stated by the app, or echoed by a framework."""

    tokens: tuple[Token, ...]
    source: Literal["answer", "call", "echo"]
    time: int
    response_id: str | None = None


class Declared(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """A tool's distribution or a retriever's scores, stated by the app."""

    time: int
    name: str | None = None
    probabilities: dict[str, float] | None = None
    scores: tuple[float, ...] | None = None
    scale: str | None = None


class Reading(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the conventions make of a span or log record."""

    call: Call | None = None
    tool: ToolRun | None = None
    agent: bool = False
    # What an agent or a chain was given and gave back.
    question: str | None = None
    answer: str | None = None
    seed: int | None = None
    session_id: str | None = None
    logprobs: tuple[Logprobs, ...] = ()
    declared: tuple[Declared, ...] = ()


class Part(Struct, frozen=True, omit_defaults=True):
    """A span or a log record. Times are Unix nanoseconds, and 0 when unusable."""

    trace_id: str
    id: str
    parent_id: str | None = None  # For a log record, the span that it was emitted in.
    root: bool = False
    start: int = 0
    end: int = 0
    service: str | None = None
    library: str | None = None
    reading: Reading | None = None
    # A log record's place in its batch, which orders records of the same instant.
    log_index: int | None = None

    @property
    def relevant(self) -> bool:
        """False for a span that only links its children to its parent."""
        return self.reading is not None
