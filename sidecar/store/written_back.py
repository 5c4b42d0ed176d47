"""What each destination was last told of an answer. No user's text is here."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec import Struct
from sqlalchemy import Column, Connection, Table, Text, select

from sidecar.domain.notice import Channel
from sidecar.domain.written_scores import ScoreTarget
from sidecar.store.batches import append, in_list
from sidecar.store.tables import metadata

written_back = Table(
    "written_back",
    metadata,
    Column("answer_id", Text, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("state", Text, nullable=False),
)
_NAMED = in_list(written_back.c.answer_id, "ids")


class LastWritten(Struct, frozen=True):
    target: ScoreTarget
    version: int
    content: str  # A digest of the numbers and the findings' codes.


def load(connection: Connection, channel: Channel, ids: Collection[str]) -> dict[str, LastWritten]:
    query = select(written_back).where(_NAMED, written_back.c.channel == channel)
    rows = connection.execute(query, {"ids": ids})
    return {row.answer_id: msgspec.json.decode(row.state, type=LastWritten) for row in rows}


def save(
    connection: Connection, channel: Channel, states: Mapping[str, LastWritten | None]
) -> None:
    """None for an answer whose scores were withdrawn."""
    if not states:
        return
    old = written_back.delete().where(_NAMED, written_back.c.channel == channel)
    connection.execute(old, {"ids": list(states)})
    rows = [
        {"answer_id": key, "channel": channel, "state": msgspec.json.encode(state).decode()}
        for key, state in states.items()
        if state
    ]
    append(connection, written_back, rows)
