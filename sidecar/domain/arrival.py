"""That spans of some kind have come, with nothing of what they say."""

from typing import Literal, NamedTuple

# An `unread` span has attributes that speak of a model, and an `other` one may be anything.
SpanKind = Literal["reply", "tool_request", "failed_call", "agent", "tool", "unread", "other"]


class Arrival(NamedTuple):
    service: str
    library: str  # The instrumentation scope.
    kind: SpanKind
