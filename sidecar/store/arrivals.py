"""Which kinds of span each service sent in each hour of the last day."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Column, Connection, Table, Text, select

from sidecar.domain.arrival import Arrival
from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, metadata

arrivals = Table(
    "arrivals",
    metadata,
    Column("hour", UtcTime, primary_key=True),
    Column("service", Text, primary_key=True),
    Column("library", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
)


def add(connection: Connection, hour: datetime, seen: Iterable[Arrival]) -> None:
    # In one order, so that replicas cannot deadlock.
    rows = [{"hour": hour, **each._asdict()} for each in sorted(seen)]
    connection.execute(insert(connection, arrivals).on_conflict_do_nothing(), rows)


def expire(connection: Connection, before: datetime) -> None:
    connection.execute(arrivals.delete().where(arrivals.c.hour < before))


def since(connection: Connection, start: datetime) -> list[tuple[datetime, Arrival]]:
    rows = connection.execute(select(arrivals).where(arrivals.c.hour >= start))
    return [(row.hour, Arrival(row.service, row.library, row.kind)) for row in rows]
