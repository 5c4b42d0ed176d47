"""A place in the list of answers, as text for a URL."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import clean_text
from sidecar.store.filters import NO_DOUBT


def cursor_after(scored: StoredAnswer) -> str:
    return cursor_at((scored.time, scored.id))


def doubt_cursor_after(scored: StoredAnswer) -> str:
    doubt = scored.verdict.doubt
    return cursor_at((NO_DOUBT if doubt is None else doubt, scored.id))


def cursor_at(position: tuple[datetime | float, str]) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


def read_cursor(cursor: str | None) -> tuple[datetime, str] | None:
    if not cursor:
        return None
    with _decoded(cursor) as data:
        time, answer_id = msgspec.json.decode(data, type=tuple[datetime, str])
        return time.astimezone(UTC), clean_text(answer_id)


def read_doubt_cursor(cursor: str | None) -> tuple[float, str] | None:
    if not cursor:
        return None
    with _decoded(cursor) as data:
        doubt, answer_id = msgspec.json.decode(data, type=tuple[float, str])
        return doubt, clean_text(answer_id)


@contextmanager
def _decoded(cursor: str) -> Iterator[bytes]:
    try:
        yield base64.urlsafe_b64decode(cursor + "==")
    except (ValueError, OverflowError, msgspec.DecodeError):
        raise InvalidInputError("the cursor is not one that an earlier page gave") from None
