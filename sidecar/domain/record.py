"""One answer, sent whole by an app that has no tracing."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn

MAX_BATCH = 1000
MAX_TAGS = 32
MAX_TAG_NAME = 64
MAX_TAG_VALUE = 200

Identifier = Annotated[str, Meta(min_length=1, max_length=200)]


class RecordTool(Struct, frozen=True, forbid_unknown_fields=True):
    """A tool call or a retrieval, with its ordinary output."""

    name: Identifier
    arguments: Any = None
    result: Any = None
    error: str | None = None


class RecordSample(Struct, frozen=True, forbid_unknown_fields=True):
    """Another reply to the same request."""

    text: str
    token_logprobs: list[float | None] | None = None


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One answer, for apps without tracing. `messages` and `tool_definitions` are OpenAI-shaped."""

    question: str | None = None
    answer: str | None = None
    id: Identifier | None = None
    service: Identifier | None = None
    model: Identifier | None = None
    time: datetime | None = None
    trace_id: Identifier | None = None
    response_id: Identifier | None = None
    session_id: Identifier | None = None
    user_id: Identifier | None = None
    tags: dict[str, str] | None = None
    signals: dict[str, float] | None = None
    finish_reason: Identifier | None = None
    token_logprobs: list[float | None] | None = None
    tools: list[RecordTool] | None = None
    samples: Annotated[list[RecordSample | str], Meta(max_length=200)] | None = None
    votes: Annotated[list[Any], Meta(max_length=1000)] | None = None
    messages: list[dict[str, Any]] | None = None
    tool_definitions: list[dict[str, Any]] | None = None


class PreparedRecord(Struct, frozen=True):
    """A record that has been read and redacted, and so may wait in a file."""

    turn: Turn
    evidence: Evidence
