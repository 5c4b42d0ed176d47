"""The latest trend of each service, and what shows whether it is still current."""

from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Column, Connection, Table, Text, func, select

from sidecar.calibration.comparison.results import ServiceTrend
from sidecar.store.database import insert
from sidecar.store.tables import answers, groups, metadata

service_trends = Table(
    "service_trends",
    metadata,
    Column("service", Text, primary_key=True),
    Column("trend", Text, nullable=False),  # A `StoredTrend`, as JSON.
)


class ServiceState(Struct, frozen=True):
    """It changes with each new answer and each label. `newest` is None with no answers."""

    label_version: int
    last_received: datetime | None
    newest: datetime | None


class StoredTrend(Struct, frozen=True):
    computed_at: datetime
    state: ServiceState
    trend: ServiceTrend | None


def states(connection: Connection, service: str | None = None) -> dict[str, ServiceState]:
    of_service = answers.c.service == groups.c.service
    received = select(func.max(answers.c.received_at)).where(
        of_service, answers.c.model == groups.c.model
    )
    newest = select(func.max(answers.c.time)).where(of_service)
    query = select(
        groups.c.service,
        func.sum(groups.c.label_version),
        func.max(received.scalar_subquery()),
        func.max(newest.scalar_subquery()),
    ).group_by(groups.c.service)
    if service is not None:
        query = query.where(groups.c.service == service)
    return {
        name: ServiceState(int(version), *times)
        for name, version, *times in connection.execute(query)
    }


def load(connection: Connection, service: str | None = None) -> dict[str, StoredTrend]:
    """One that another release wrote in another shape counts as missing, and is made anew."""
    query, found = select(service_trends), {}
    if service is not None:
        query = query.where(service_trends.c.service == service)
    for name, text in connection.execute(query):
        try:
            found[name] = msgspec.json.decode(text, type=StoredTrend)
        except msgspec.ValidationError:
            continue
    return found


def save(connection: Connection, service: str, stored: StoredTrend) -> None:
    values = {"trend": msgspec.json.encode(stored).decode()}
    statement = insert(connection, service_trends).values(service=service, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["service"], set_=values))
