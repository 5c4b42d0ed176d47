"""Checks feedback and requests to erase."""

from typing import Any

import msgspec

from sidecar.domain.erasure import ErasureRequest
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Feedback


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
