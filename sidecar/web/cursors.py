"""A place in the list of answers, as text for a URL."""

import base64
from datetime import UTC, datetime

import msgspec

from sidecar.domain.answer import Scored
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.values import clean_text


def cursor_after(scored: Scored) -> str:
    return cursor_at((scored.time, scored.id))


def cursor_at(position: tuple[datetime, str]) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).decode().rstrip("=")


def read_cursor(cursor: str | None) -> tuple[datetime, str] | None:
    if not cursor:
        return None
    try:
        data = base64.urlsafe_b64decode(cursor + "==")
        time, answer_id = msgspec.json.decode(data, type=tuple[datetime, str])
        return time.astimezone(UTC), clean_text(answer_id)
    except (ValueError, OverflowError, msgspec.DecodeError):
        raise InvalidInputError("the cursor is not one that an earlier page gave") from None
