"""The answers of one session in order, and the verdict on it that each of them carries."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, literal, select, tuple_

from sidecar.store.batches import in_list
from sidecar.store.tables import UtcTime, answers

_ORDER = tuple(answers.c["time", "arrival", "id"])


class SessionTurn(NamedTuple):
    id: str
    service: str
    time: datetime
    doubt: float | None
    conversation_verdict: bool | None


def of_session(
    connection: Connection,
    session_id: str,
    service: str | None,
    limit: int,
    after: tuple[datetime, str] | None = None,
) -> list[SessionTurn]:
    """Oldest first. With no `service`, those of every service."""
    query = select(*answers.c[SessionTurn._fields]).where(answers.c.session_id == session_id)
    if service:
        query = query.where(answers.c.service == service)
    if after:
        time, answer_id = after
        arrival = connection.scalar(select(func.max(_ORDER[1])).where(answers.c.id == answer_id))
        edge = tuple_(literal(time, UtcTime()), literal(arrival or 0), literal(answer_id))
        query = query.where(tuple_(*_ORDER) > edge)
    return [SessionTurn(*row) for row in connection.execute(query.order_by(*_ORDER).limit(limit))]


def set_verdict(connection: Connection, ids: Collection[str], verdict: bool | None) -> None:
    """The caller has locked these answers."""
    if ids:
        named = answers.update().where(in_list(answers.c.id, "ids"))
        connection.execute(named.values(conversation_verdict=verdict), {"ids": ids})
