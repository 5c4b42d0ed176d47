"""Finds the answers around a turn: in its session, or by the digest of an exchange."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, Select, select, text

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.findings import StoredFinding
from sidecar.domain.turn import Turn
from sidecar.store.answer_rows import turn_size
from sidecar.store.answers import get_many
from sidecar.store.batches import in_list
from sidecar.store.tables import answers

Link = Literal["session_id", "exchange", "disputes"]

_NAMED = in_list(answers.c.id, "ids")

# Each is the condition of an index. The digests are already those of one service.
_MATCHES: dict[Link, str] = {
    "session_id": "a.session_id = w.session_id AND a.service = w.service",
    "exchange": "a.exchange = w.digest AND a.session_id IS NULL",
    "disputes": "a.disputes = w.digest",
}
_SIDE = """
    SELECT a.id FROM answers a WHERE {match} AND (a.time, a.arrival) {side} (w.time, w.arrival)
    ORDER BY a.time {order}, a.arrival {order} LIMIT :count
"""
# SQLAlchemy has no form of "the first rows for each of these" that both databases run well.
_AROUND = {
    "postgresql": """answers.id = ANY(ARRAY(
        SELECT found.id FROM json_to_recordset(CAST(:anchors AS json))
            AS w(service text, session_id text, digest bigint, time timestamptz, arrival bigint),
        LATERAL (({before}) UNION ALL ({after})) found
    ))""",
    "sqlite": """answers.id IN (
        WITH w AS (
            SELECT json_extract(value, '$.service') AS service,
                json_extract(value, '$.session_id') AS session_id,
                json_extract(value, '$.digest') AS digest,
                substr(json_extract(value, '$.time'), 1, 26) AS time,
                json_extract(value, '$.arrival') AS arrival
            FROM json_each(:anchors)
        )
        SELECT found.id FROM w CROSS JOIN answers found WHERE found.id IN ({before})
        UNION ALL SELECT found.id FROM w CROSS JOIN answers found WHERE found.id IN ({after})
    )""",
}


class AnswerRef(NamedTuple):
    """What places an answer in its conversation. These sort in the order of their replies."""

    time: datetime
    arrival: int
    id: str
    service: str
    session_id: str | None
    exchange: int | None
    disputes: int | None
    turns_read: int
    tool: str | None
    received_at: datetime
    size: int  # Of its stored turn.


_REFS = select(*answers.c[AnswerRef._fields[:-1]], answers.c.turn_size)


class NotificationState(NamedTuple):
    """What people may already have heard about an answer."""

    time: datetime
    received_at: datetime
    flagged: bool | None
    settled: bool
    announced: bool
    findings: tuple[StoredFinding, ...]


def ref_of(scored: StoredAnswer) -> AnswerRef:
    turn = scored.turn
    return AnswerRef(
        *(scored.time, scored.arrival, turn.id, turn.service, turn.session_id),
        *(scored.exchange, scored.disputes, scored.turns_read),
        tool=turn.tools[0].name if turn.tools else None,
        received_at=scored.received_at,
        size=turn_size(turn),
    )


def around(
    connection: Connection, link: Link, anchors: Iterable[tuple[AnswerRef, int | None]], count: int
) -> list[AnswerRef]:
    """Up to `count` answers on each side of each anchor, that share its session or a digest."""
    rows = [
        {
            "service": ref.service,
            "session_id": ref.session_id,
            "digest": digest,
            "time": ref.time.astimezone(UTC).isoformat(" ", "microseconds"),
            "arrival": ref.arrival,
        }
        for ref, digest in anchors
    ]
    if not rows:
        return []
    keys = {"anchors": msgspec.json.encode(rows).decode(), "count": count}
    found = connection.execute(_around(connection.dialect.name, link), keys)
    return [AnswerRef(*row) for row in found]


def refs(connection: Connection, ids: Collection[str]) -> list[AnswerRef]:
    query = _REFS.where(_NAMED)
    return [AnswerRef(*row) for row in connection.execute(query, {"ids": ids})]


def turns(connection: Connection, ids: Collection[str]) -> dict[str, Turn]:
    """Without their requests."""
    return {scored.id: scored.turn for scored in get_many(connection, ids, "turn")}


def told(connection: Connection, ids: Collection[str]) -> dict[str, NotificationState]:
    return {
        each.id: NotificationState(
            *(each.time, each.received_at, each.verdict.flagged),
            *(each.settled, each.announced, each.assessment.findings),
        )
        for each in get_many(connection, ids, "turn")
    }


def withhold(connection: Connection, ids: Collection[str]) -> None:
    if ids:
        connection.execute(answers.update().where(_NAMED).values(withheld=True), {"ids": ids})


@cache
def _around(dialect: str, link: Link) -> Select[*tuple[Any, ...]]:
    before = _SIDE.format(match=_MATCHES[link], side="<=", order="DESC")
    after = _SIDE.format(match=_MATCHES[link], side=">", order="ASC")
    return _REFS.where(text(_AROUND[dialect].format(before=before, after=after)))
