"""Reads a conversation: all of a session for the API, or the turns around an answer for a page."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from sidecar.answers.context import Context
from sidecar.answers.conversations.exchanges import exchanges_before
from sidecar.answers.conversations.reactions import Exchanges
from sidecar.answers.feedback.verdicts import MOST_TURNS
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import NotFoundError
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.labels import label_of
from sidecar.signals import Run
from sidecar.store import answers, conversations, feedback, session_turns
from sidecar.store.conversations import AnswerRef, ref_of

# On each side of an answer. The turns beyond are shown around the first or the last of these.
_MOST_TURNS = 50
_MOST_BYTES = 1_000_000


class StoredSession(Struct, frozen=True):
    """`service` is None when several have the session, and then there is no one verdict."""

    service: str | None
    answers: list[StoredAnswer]
    verdict: bool | None
    feedback: list[FeedbackEvent]
    has_more: bool


@dataclass(frozen=True)
class Surroundings:
    """The stored turns around an answer, oldest first, and what was said of them."""

    before: Sequence[StoredAnswer] = ()
    after: Sequence[StoredAnswer] = ()
    more_before: bool = False
    more_after: bool = False
    verdicts: Sequence[FeedbackEvent] = ()


def read_session(
    context: Context,
    session_id: str,
    service: str | None,
    limit: int,
    after: tuple[datetime, str] | None,
) -> StoredSession:
    with context.database.read() as connection:
        services = {turn.service for turn in _turns(connection, session_id, service)}
        turns = session_turns.of_session(connection, session_id, service, limit + 1, after)
        found = _in_order(connection, [turn.id for turn in turns[:limit]])
        only = services.pop() if len(services) == 1 else None
        said = _verdicts(connection, session_id, only)
    return StoredSession(only, found, label_of(said)[0] if only else None, said, len(turns) > limit)


def most_doubtful_id(context: Context, session_id: str, service: str | None) -> str:
    with context.database.read() as connection:
        turns = _turns(connection, session_id, service)
    return max(reversed(turns), key=lambda turn: turn.doubt or 0).id


def surroundings(context: Context, scored: StoredAnswer) -> Surroundings:
    ref = ref_of(scored)
    with context.database.read() as connection:
        if ref.session_id is None:
            return Surroundings(_in_order(connection, _repeated_in_prompt(connection, scored)))
        near = sorted(
            conversations.around(connection, "session_id", [(ref, None)], _MOST_TURNS + 2)
        )
        earlier = [each for each in reversed(near) if each[:3] < ref[:3]]
        later = [each for each in near if each[:3] > ref[:3]]
        before, after = _within_limits(earlier), _within_limits(later)
        return Surroundings(
            _in_order(connection, before),
            _in_order(connection, after),
            more_before=len(before) < len(earlier),
            more_after=len(after) < len(later),
            verdicts=_verdicts(connection, ref.session_id, ref.service),
        )


def _turns(
    connection: Connection, session_id: str, service: str | None
) -> list[session_turns.SessionTurn]:
    if turns := session_turns.of_session(connection, session_id, service, MOST_TURNS):
        return turns
    whose = f" of the service {service[:200]!r}" if service else ""
    raise NotFoundError(f"no answer{whose} has the session id {session_id[:200]!r}")


def _verdicts(connection: Connection, session_id: str, service: str | None) -> list[FeedbackEvent]:
    stored = feedback.verdicts(connection, [session_id]).get(session_id, ())
    said = [each.statement for each in stored if each.answer_id]
    return [each for each in said if not service or each.service in (None, service)]


def _repeated_in_prompt(connection: Connection, scored: StoredAnswer) -> list[str]:
    """With no session id, an earlier turn is known by its words, unless several have the same."""
    ref, digests = ref_of(scored), exchanges_before(Run(scored.turn), _MOST_TURNS)
    exchanges = Exchanges(connection, [(ref, digest) for digest in digests])
    matches = (exchanges.candidates(ref, digest) for digest in reversed(digests))
    return _within_limits(found[0] for found in matches if len(found) == 1)


def _within_limits(nearest_first: Iterable[AnswerRef]) -> list[str]:
    """The nearest is always among them, since it leads to the others."""
    ids: list[str] = []
    room = _MOST_BYTES
    for ref in nearest_first:
        room -= ref.size
        if ids and (room < 0 or len(ids) == _MOST_TURNS):
            break
        ids.append(ref.id)
    return ids


def _in_order(connection: Connection, ids: Collection[str]) -> list[StoredAnswer]:
    found = answers.get_many(connection, ids, "turn")
    return sorted(found, key=lambda scored: (scored.time, scored.arrival, scored.id))
