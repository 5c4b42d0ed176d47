"""A request to erase, and what came of it."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import MAX_BATCH

Ids = Annotated[
    list[Annotated[str, Meta(min_length=1, max_length=2000)]], Meta(max_length=MAX_BATCH)
]
Kind = Literal["trace", "session", "answer", "response"]

# The reason of a refusal that is no fault of the input, and so makes no dead letter.
ERASED = "it belongs to a trace, session or answer that was erased"


class ErasureRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Erases all that these ids lead to, and keeps it from being stored again."""

    trace_ids: Ids = []
    session_ids: Ids = []
    answer_ids: Ids = []

    def __post_init__(self) -> None:
        if not (self.trace_ids or self.session_ids or self.answer_ids):
            raise ValueError("name what to erase with trace_ids, session_ids or answer_ids")


class Erased(Struct, frozen=True):
    """What this request removed. A dead letter loses its payload, and keeps its place."""

    answers: int = 0
    labels: int = 0
    staged_traces: int = 0
    dead_letters: int = 0


def read_erasure(value: Any) -> ErasureRequest:
    try:
        return msgspec.convert(value, ErasureRequest)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid erasure: {error}") from None
