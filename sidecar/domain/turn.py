"""What the app did in one turn of a conversation: the input to scoring."""

from datetime import datetime, timedelta
from typing import Any, Literal

from msgspec import Struct

from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.steps import TurnStep

Gap = Literal[
    "question",
    "answer",
    "tools",
    "logprobs",
    "call_logprobs",
    "request",
    "prompt",
    "tool_definitions",
]

_WESTMOST_ZONE = timedelta(hours=12)


class ToolUse(Struct, frozen=True, omit_defaults=True):
    """One tool call or retrieval. `arguments` and `result` are parsed, without wrappers."""

    name: str
    arguments: Any = None
    result: Any = None
    error: str | None = None
    result_state: Literal["whole", "cut", "hidden"] = "whole"
    # A retriever's result is a list of {"id"?, "content"?, "score"?, "metadata"?}.
    retriever: bool = False
    # What the app stated through `sidecar.sdk`, or the scores of a retriever inside the tool.
    # It outranks anything read from the result.
    declared_probabilities: dict[str, float] | None = None
    declared_scores: tuple[float, ...] | None = None
    declared_scale: str | None = None


class Turn(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The reply that ends a user's turn, with that turn's tool calls and retrievals."""

    id: str
    service: str
    time: datetime | None = None  # When the reply ended; None when the source had no usable time.
    zone_unknown: bool = False  # `time` came without a zone, and is read as UTC.
    model: str | None = None
    request_model: str | None = None
    trace_id: str | None = None
    response_id: str | None = None
    session_id: str | None = None
    # Every other session id, and every user id, that its trace has. Each of them erases it.
    other_session_ids: tuple[str, ...] = ()
    user_ids: tuple[str, ...] = ()
    tags: dict[str, str] = {}  # Such as `release`, `prompt` and `environment`.
    own_signals: dict[str, float] = {}  # The team's own numbers.
    library: str | None = None  # The instrumentation scope of the final call.
    # Ids of the spans and logs that it was built from. They identify it across revisions.
    part_ids: tuple[str, ...] = ()
    # Lets it stand in for its trace's spans, when one comes late. It holds no text.
    outline: bytes = b""
    replied: bool = True  # False when the span of the final call never came.
    untraced_reply: bool = False  # Only an agent's span shows the reply, and no model call's.
    # Digests of the tool calls that it stopped at, and of those that another trace asked for.
    # They join a turn that pauses in one trace and goes on in another.
    paused_calls: tuple[str, ...] = ()
    resumed_calls: tuple[str, ...] = ()

    question: str | None = None
    answer: str | None = None
    tokens: tuple[Token, ...] | None = None
    call_tokens: tuple[Token, ...] | None = None  # Of the reply that made the first tool call.
    tools: tuple[ToolUse, ...] = ()
    steps: tuple[TurnStep, ...] = ()  # Empty in an answer that was stored without them.
    request: ChatRequest | None = None  # The final call; None when it cannot be rebuilt.
    # As much of the final call as was recorded, where `request` is None. Never replayed.
    partial_request: ChatRequest | None = None
    next_message: str | None = None  # What the user said next, kept when it casts doubt.
    # The call that chose the first tool, when its prompt or tools are not those of `request`.
    call_request: ChatRequest | None = None
    # What the source lacks, as a sentence that names the cause and the fix.
    gaps: dict[Gap, str] = {}
    is_record: bool = False  # Set on a record that is stored.
    text_removed: bool = False  # For good: it is not revised or replayed any more.

    @property
    def sessions(self) -> tuple[str, ...]:
        """Every session id that it has."""
        return (self.session_id, *self.other_session_ids) if self.session_id else ()

    @property
    def time_slack(self) -> timedelta:
        """How much later than `time` the reply may really have been given."""
        return _WESTMOST_ZONE if self.zone_unknown else timedelta()


TextState = Literal["whole", "redacted", "removed"]
