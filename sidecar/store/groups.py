"""The services and models seen, each with a version that tells when its labels changed."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from sidecar.domain.answer import Scored
from sidecar.store.database import insert
from sidecar.store.tables import groups


def register(connection: Connection, answers: Iterable[Scored]) -> None:
    rows = [
        {"service": service, "model": model, "label_version": 0}
        for service, model in _keys(answers)
    ]
    connection.execute(insert(connection, groups).on_conflict_do_nothing(), rows)


def touch(connection: Connection, answers: Iterable[Scored]) -> None:
    for service, model in _keys(answers):
        group = groups.update().where(groups.c.service == service, groups.c.model == model)
        connection.execute(group.values(label_version=groups.c.label_version + 1))


def label_versions(connection: Connection) -> dict[tuple[str, str], int]:
    """By service and model; the model is empty when it is unknown."""
    return {
        (row.service, row.model): row.label_version for row in connection.execute(select(groups))
    }


def _keys(answers: Iterable[Scored]) -> list[tuple[str, str]]:
    return sorted({(scored.turn.service, scored.turn.model or "") for scored in answers})
