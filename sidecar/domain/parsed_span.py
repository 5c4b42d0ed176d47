"""What one span or log record says, kept until its trace can be assembled."""

from typing import Any, Literal

from msgspec import Struct

from sidecar.domain.chat import Role, Token, ToolCall, ToolChoice, ToolDefinition
from sidecar.domain.steps import EarlyStop

# Why the messages of a call are not the whole prompt, or would not give its reply again.
Flaw = Literal[
    "start_dropped",
    "end_dropped",
    "end_cut",
    "server_history",
    "opaque_context",
    "output_tool",
    "finishing_call",
    "untraced",
]
Finish = Literal["tools", "stop", EarlyStop]


class TracedMessage(Struct, frozen=True, omit_defaults=True):
    """A message as traced. `content` is None when it has no text or the text was not recorded."""

    role: Role
    content: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None  # Of the tool that a result came from.
    failed: bool = False
    cut: bool = False
    media: bool = False  # An image, sound or file was replaced with a placeholder.
    hosted: bool = False  # The provider ran its calls, and did not wait for the app.


class Call(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One model call, or as much of it as one span or log record holds."""

    messages: tuple[TracedMessage, ...] = ()
    flaw: Flaw | None = None
    # What came before the reply in the response: calls that the provider ran, and their results.
    hosted: tuple[TracedMessage, ...] = ()
    reply: TracedMessage | None = None
    finish: Finish | None = None
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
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
    json_output: bool = False  # JSON was asked for, with or without a schema.
    tool_choice: ToolChoice | None = None
    allowed_tools: tuple[str, ...] = ()
    reasoning_effort: str | None = None


class ToolRun(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One run of a tool, a retriever or a reranker."""

    name: str
    kind: Literal["tool", "retriever", "reranker"] = "tool"
    call_id: str | None = None
    arguments: Any = None
    result: Any = None
    result_state: Literal["whole", "cut", "hidden"] = "whole"
    error: str | None = None
    paused: bool = False  # It stopped to wait for a person, or to hand over, and did not fail.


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


class SpanFacts(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What the conventions make of a span or log record."""

    call: Call | None = None
    tool: ToolRun | None = None
    agent: bool = False
    check: bool = False  # A guardrail or an evaluator: what runs under it is no answer.
    links: bool = False  # A framework's own step, which joins model calls to their agent.
    one_request: bool = False  # Its library says that all under it serves a single request.
    # Of an agent or a check.
    name: str | None = None
    error: str | None = None
    # What an agent or a chain was given and gave back.
    question: str | None = None
    answer: str | None = None
    # What an agent's span says of its model calls.
    prompt: tuple[TracedMessage, ...] = ()  # That of the last.
    model: str | None = None
    definitions: tuple[ToolDefinition, ...] = ()
    seed: int | None = None
    session_id: str | None = None  # The one that its convention names.
    logprobs: tuple[Logprobs, ...] = ()
    declared: tuple[Declared, ...] = ()


class ParsedSpan(Struct, frozen=True, omit_defaults=True):
    """A span or a log record. Times are Unix nanoseconds, and 0 when unusable."""

    trace_id: str
    id: str
    parent_id: str | None = None  # For a log record, the span that it was emitted in.
    root: bool = False
    start: int = 0
    end: int = 0
    service: str | None = None
    library: str | None = None
    reading: SpanFacts | None = None
    # A log record's place in its batch, which orders records of the same instant.
    log_index: int | None = None
    # From its own attributes and its resource's.
    session_ids: tuple[str, ...] = ()
    user_ids: tuple[str, ...] = ()
    tags: dict[str, str] | None = None
    resource_tags: dict[str, str] | None = None  # Any span's own tags outrank these.

    @property
    def sessions(self) -> tuple[str, ...]:
        """Every session id that it has, its convention's first."""
        named = self.reading and self.reading.session_id
        if not named or self.session_ids[:1] == (named,):
            return self.session_ids
        return named, *(each for each in self.session_ids if each != named)

    @property
    def identifies(self) -> bool:
        """Whether it has a session id or a user id."""
        return bool(self.sessions or self.user_ids)

    @property
    def relevant(self) -> bool:
        """False for a part that only links its children to its parent, or only holds ids."""
        return self.reading is not None
