"""Why scores are missing, in sentences that most answers of a service have in common.

An answer stores a code for its set of them. They hold no text of users.
"""

import hashlib
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Index, Integer, LargeBinary, Table, select

from sidecar.domain.answer import Group
from sidecar.store.batches import append, in_list
from sidecar.store.layers import Layer
from sidecar.store.tables import Serial, answers, metadata

# A code may have several rows, so that writers who add it at once do not wait for each other.
reason_sets = Table(
    "reason_sets",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("code", BigInteger, nullable=False),
    Column("week", Integer, nullable=False),  # In which its answers were received.
    Column("reasons", LargeBinary, nullable=False),  # A `Layer`, as JSON.
    Index("reason_sets_by_code", "code"),
)

OF_ANSWER = (
    select(reason_sets.c.reasons)
    .where(reason_sets.c.code == answers.c.reasons_code)
    .limit(1)
    .scalar_subquery()
    .label("reasons")
)
_KNOWN = select(reason_sets.c.code).where(in_list(reason_sets.c.code, "codes"))
_IN_FLIGHT = timedelta(days=1)


class ReasonSet(NamedTuple):
    group: Group
    week: int
    reasons: bytes


def taken_from(facts: Layer) -> Layer:
    def take(fields: dict[str, object], *names: str) -> dict[str, object]:
        return {name: fields.pop(name) for name in names if name in fields}

    return Layer(
        turn=take(facts.turn, "gaps"),
        assessment=take(facts.assessment, "unavailable", "unmeasured"),
        verdict=take(facts.verdict, "uncalibrated"),
    )


def week_of(time: datetime) -> int:
    return int(time.timestamp()) // (7 * 86400)


@lru_cache(256)
def code_of(reasons: ReasonSet) -> int:
    hashed = hashlib.blake2b(repr(reasons[:2]).encode() + reasons.reasons, digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)


def keep(connection: Connection, sets: Mapping[int, ReasonSet]) -> bool:
    """Says whether one was new, as it is for the first answer of a service and model."""
    new = sets.keys() - connection.scalars(_KNOWN, {"codes": sets})
    rows = [{"code": code, "week": sets[code].week, "reasons": sets[code].reasons} for code in new]
    append(connection, reason_sets, rows)
    return bool(new)


def forget(connection: Connection, oldest_answer: datetime) -> None:
    """Those of the weeks from which no answer is left."""
    before = week_of(oldest_answer - _IN_FLIGHT)
    connection.execute(reason_sets.delete().where(reason_sets.c.week < before))
