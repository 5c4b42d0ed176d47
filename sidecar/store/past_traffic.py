"""The numbers of answers that were deleted inside the calibration window, with no id.

Labels are weighted against all traffic. Were the other answers simply gone, the labelled ones,
which are mostly flagged, would pass for that traffic.
"""

import random
from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Column, Connection, DefaultClause, Index, Table, select

from sidecar.domain.scores import MEASURES
from sidecar.store.batches import append, in_list
from sidecar.store.tables import Serial, UtcTime, answers, metadata

_KEPT = (
    *("service", "model", "score_version", "received_at", "sample_key", *MEASURES, "methods"),
    *("free_scores", "flagged", "first_flag", "audit", "audit_rate", "tokens_spent"),
    *("predicted_class", "tool", "tool_names", "signals", "signal_log_odds", "doubt"),
    *("fixed_doubt", "p_correct", "conversation_verdict", "method_tokens"),
    *("priority", "free_verdict"),
)


def _column_like(column: Column[Any]) -> Column[Any]:
    given = column.server_default
    default: Any = given.arg if isinstance(given, DefaultClause) else None
    return Column(column.name, column.type, nullable=column.nullable, server_default=default)


past_traffic = Table(
    "past_traffic",
    metadata,
    Column("number", Serial, primary_key=True),
    *map(_column_like, answers.c[_KEPT]),
    Column("time", UtcTime),
    Index("past_traffic_by_age", "received_at"),
    Index("past_traffic_by_group", "service", "model", "time"),
    Index("past_traffic_by_lot", "service", "model", "sample_key"),
)
_OF_ANSWERS = select(*answers.c[_KEPT], answers.c.time).where(in_list(answers.c.id, "ids"))


def keep(connection: Connection, ids: Collection[str]) -> None:
    """The sample key is drawn anew and the times cut short, since they could lead back to an id."""
    rows = connection.execute(_OF_ANSWERS, {"ids": ids}).all() if ids else ()
    kept = [dict(zip((*_KEPT, "time"), row, strict=True)) for row in rows]
    for row in kept:
        row["sample_key"] = random.random()
        for name in ("time", "received_at"):
            row[name] = row[name].replace(microsecond=0)
    append(connection, past_traffic, kept)


def forget(connection: Connection, before: datetime, limit: int) -> list[datetime]:
    """Gives the times of the rows that went."""
    number, time = past_traffic.c.number, past_traffic.c.received_at
    old = select(number).where(time < before).order_by(time).limit(limit)
    return list(connection.scalars(past_traffic.delete().where(number.in_(old)).returning(time)))
