"""Spans and log records, whatever their encoding. Their text is not cleaned yet."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.arrival import Arrival
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.traces.identifiers import Identifiers, identifiers_in
from sidecar.traces.shapes.values import name

UNKNOWN_SERVICE = "unknown_service"
STATUS_ERROR = 2
TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
KEYS_LOOKED_AT = 20  # To tell whether a span speaks of a model.

_REMOTE_PARENT = 0x300  # Both "is known" and "is remote".
_OF_A_MODEL = re.compile(r"(?<![a-z])(?:llm|prompt|completion)s?(?![a-z])")
_MAX_TIME = 2**63 - 1


class Event(Struct):
    name: str
    time: int
    attributes: dict[str, Any]


class Resource(Struct):
    service: str
    identifiers: Identifiers

    @property
    def identifies(self) -> bool:
        """Whether it has a session id or a user id."""
        return bool(self.identifiers.session_ids or self.identifiers.user_ids)


class Span(Struct):
    link: ParsedSpan  # Its ids and times.
    resource: Resource
    library: str
    name: str
    attributes: dict[str, Any]
    events: list[Event]
    status_error: str | None = None  # The status message, perhaps empty, of a failed span.
    dropped: int = 0  # Attributes lost to the count limit.


class Log(Struct):
    trace_id: str | None
    span_id: str | None
    resource: Resource
    library: str
    event: Event
    body: Any
    index: int


class RefusedItem(Struct):
    reason: str


# A bare Part is the link left by a span that no convention has a use for.
Item = Span | Log | ParsedSpan | RefusedItem | Arrival


def source_of(service: Any, library: str, keys: Iterable[str]) -> Arrival:
    """Who sent some spans, and whether the keys of the first of them speak of a model."""
    joined = " ".join(keys).lower()
    of_a_model = _OF_A_MODEL.search(joined) and "embed" not in joined
    return Arrival(
        name(service) or UNKNOWN_SERVICE, name(library) or "", "unread" if of_a_model else "other"
    )


def link(
    trace_id: bytes, span_id: bytes, parent: bytes, flags: int, start: int, end: int
) -> ParsedSpan:
    trace, span = hex_id(trace_id, TRACE_ID_BYTES), hex_id(span_id, SPAN_ID_BYTES)
    if trace is None or span is None:
        raise InvalidInputError("it needs a trace id of 16 bytes and a span id of 8, not all zero")
    parent_id = hex_id(parent, SPAN_ID_BYTES)
    root = parent_id is None or flags & _REMOTE_PARENT == _REMOTE_PARENT
    start, end = usable_time(start), usable_time(end)
    return ParsedSpan(trace, span, parent_id, root, start or end, max(start, end))


def resource_of(attributes: dict[str, Any]) -> Resource:
    service = name(attributes.get("service.name")) or UNKNOWN_SERVICE
    return Resource(service, identifiers_in(attributes))


def bare(link: ParsedSpan, attributes: dict[str, Any], resource: Resource) -> ParsedSpan:
    """A span that no convention has a use for. Its resource's tags may be another service's."""
    if not attributes and not resource.identifies:
        return link
    found = identifiers_in(attributes, resource.identifiers)
    return replace(link, session_ids=found.session_ids, user_ids=found.user_ids, tags=found.tags)


def hex_id(value: bytes, size: int) -> str | None:
    return value.hex() if len(value) == size and any(value) else None


def usable_time(nanoseconds: int) -> int:
    return nanoseconds if 0 < nanoseconds < _MAX_TIME else 0
