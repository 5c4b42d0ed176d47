"""Checks records, feedback and requests to erase, alone or in an array."""

import math
from typing import Any

import msgspec

from sidecar.domain.erasure import ErasureRequest
from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.domain.feedback import Feedback
from sidecar.domain.record import (
    MAX_BATCH,
    MAX_TAG_NAME,
    MAX_TAG_VALUE,
    MAX_TAGS,
    Record,
)


def read_record(value: Any) -> Record:
    """Check one cleaned JSON value. Numbers may come as text, such as "-Infinity"."""
    try:
        record = msgspec.convert(_with_checked_extras(value), Record, strict=False)
    except msgspec.ValidationError as error:
        raise invalid_record(str(error)) from None
    missing = [name for name in ("question", "answer") if getattr(record, name) is None]
    if missing and not record.messages:
        raise invalid_record(
            f"missing required field `{missing[0]}`; send `question` and `answer`, or `messages` "
            "that end with the assistant's reply"
        )
    return record


def invalid_record(why: str) -> InvalidInputError:
    return InvalidInputError(f"not a valid record: {why}")


def _with_checked_extras(value: Any) -> Any:
    """Checked here, since msgspec's errors do not name the key of a mapping."""
    if not isinstance(value, dict):
        return value
    if isinstance(signals := value.get("signals"), dict):
        value = value | {"signals": {name: _signal(name, each) for name, each in signals.items()}}
    if isinstance(tags := value.get("tags"), dict):
        if len(tags) > MAX_TAGS:
            raise invalid_record(f"`tags` holds at most {MAX_TAGS} tags; this has {len(tags)}")
        given = {name: _tag(name, each) for name, each in tags.items() if each is not None}
        value = value | {"tags": given}
    return value


def _tag(name: str, value: Any) -> str:
    # Filters are written NAME:VALUE.
    if not 0 < len(name) <= MAX_TAG_NAME or ":" in name:
        raise invalid_record(
            f"a name in `tags` has 1 to {MAX_TAG_NAME} characters and no colon; got {name[:80]!r}"
        )
    if isinstance(value, dict | list):
        raise invalid_record(f"the value of {name!r} in `tags` must be text or a number")
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if len(text) > MAX_TAG_VALUE:
        raise invalid_record(
            f"the value of {name!r} in `tags` has at most {MAX_TAG_VALUE} characters; "
            f"this has {len(text)}"
        )
    return text


def _signal(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise invalid_record(
            f"the value of {name[:80]!r} in `signals` must be a finite number; leave out a "
            "signal that has none"
        )
    return number


def batch_of(value: Any) -> list[Any]:
    """The items of a body that is one object or an array of them."""
    if not isinstance(value, list):
        return [value]
    if len(value) > MAX_BATCH:
        raise TooLargeError(f"an array holds at most {MAX_BATCH} items; this has {len(value)}")
    return value


def is_langfuse_score(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value and "correct" not in value


def read_feedback(value: Any) -> Feedback:
    """Check one cleaned JSON value."""
    try:
        return msgspec.convert(value, Feedback)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not valid feedback: {error}") from None


def read_erasure(value: Any) -> ErasureRequest:
    try:
        return msgspec.convert(value, ErasureRequest)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid erasure: {error}") from None
