"""A request to erase, and what came of it."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.record import MAX_BATCH

Ids = Annotated[
    list[Annotated[str, Meta(min_length=1, max_length=2000)]], Meta(max_length=MAX_BATCH)
]
Kind = Literal["trace", "session", "user", "answer", "response"]
Name = tuple[Kind, str]
Names = set[Name]

PERSONAL: tuple[Kind, ...] = ("session", "user")

# The reason of a refusal that is no fault of the input, and so makes no dead letter.
ERASED = "it belongs to a trace, session, user or answer that was erased"


class ErasureRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Erases all that these ids lead to, and keeps it from being stored again."""

    trace_ids: Ids = []
    session_ids: Ids = []
    answer_ids: Ids = []
    user_ids: Ids = []
    dry_run: bool = False  # Only count what would be removed.

    def __post_init__(self) -> None:
        if not (self.trace_ids or self.session_ids or self.user_ids or self.answer_ids):
            raise ValueError(
                "name what to erase with trace_ids, session_ids, user_ids or answer_ids"
            )

    def names(self) -> Names:
        """Libraries disagree on what is a session and what a user, so such an id counts as both.

        A plain number does not: session 42 and user 42 are most likely two people.
        """
        either = [key for key in (*self.session_ids, *self.user_ids) if not key.isdecimal()]
        given: dict[Kind, Iterable[str]] = {
            "trace": map(canonical_trace_id, self.trace_ids),
            "session": [*self.session_ids, *either],
            "user": [*self.user_ids, *either],
            "answer": self.answer_ids,
        }
        return {(kind, key) for kind, keys in given.items() for key in keys}


class Erased(Struct, frozen=True, omit_defaults=True):
    """What this request removed, or in a dry run would. A dead letter loses only its payload."""

    answers: int
    labels: int
    staged_traces: int
    dead_letters: int
    not_found: tuple[str, ...] = ()  # The ids under which nothing was stored.
    dry_run: bool = False


def of_kind(names: Iterable[Name], *kinds: Kind) -> set[str]:
    return {name for kind, name in names if kind in kinds}
