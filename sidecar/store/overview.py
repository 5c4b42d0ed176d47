"""Sums up recent traffic: exactly while there is little, and else from a uniform sample."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    cast,
    extract,
    func,
    literal_column,
    select,
)

from sidecar.domain.scores import SCORE_NAMES, Assessment, Stage
from sidecar.store.answers import matching, newest
from sidecar.store.tables import SAMPLED_SHARES, answers

# A sparser index is used only when it holds this many of the period's answers.
_LEAST_SAMPLE = 500
_MOST_SAMPLE = 2000


@dataclass(frozen=True)
class TrafficSample:
    """The answers of a period whose sample key is below `share`."""

    share: float
    conditions: list[ColumnElement[bool]]


@dataclass(frozen=True)
class Cell:
    """Sampled answers that are alike. `step` counts from the start of the period."""

    step: int
    service: str
    model: str
    tool: str | None
    flagged: bool | None
    stage: Stage | None
    findings: tuple[str, ...]  # Their codes.
    count: int
    with_signals: int
    with_score: dict[str, int]


def newest_time(connection: Connection, service: str | None) -> datetime | None:
    query = select(answers.c.time).where(*matching(service=service))
    time: datetime | None = connection.scalar(query.order_by(answers.c.time.desc()).limit(1))
    return time


def sample_of(connection: Connection, since: datetime, service: str | None) -> TrafficSample:
    period = [answers.c.time >= since, *matching(service=service)]
    for share in sorted(SAMPLED_SHARES):
        # Written out, or the planner cannot see that the partial index applies.
        indexed = [*period, answers.c.sample_key < literal_column(repr(share))]
        count = connection.scalar(select(func.count()).where(*indexed)) or 0
        if count >= _LEAST_SAMPLE:
            kept = share * min(1.0, _MOST_SAMPLE / count)
            return TrafficSample(kept, [*indexed, answers.c.sample_key < kept])
    return TrafficSample(1.0, period)


def cells(
    connection: Connection, sample: TrafficSample, since: datetime, step: timedelta
) -> list[Cell]:
    seconds = cast(func.floor(extract("epoch", answers.c.time)), BigInteger)
    steps = ((seconds - int(since.timestamp())) // int(step.total_seconds())).label("step")
    keys = [steps, *answers.c["service", "model", "tool", "flagged", "stage_in_doubt"]]
    keys.append(answers.c.finding_codes)
    counts = [func.count(answers.c[name]).label(name) for name in (*SCORE_NAMES, "signal_log_odds")]
    query = select(*keys, func.count().label("size"), *counts).where(*sample.conditions)
    return [
        Cell(
            step=row.step,
            service=row.service,
            model=row.model,
            tool=row.tool,
            flagged=row.flagged,
            stage=row.stage_in_doubt,
            findings=msgspec.json.decode(row.finding_codes or "[]", type=tuple[str, ...]),
            count=row.size,
            with_signals=row.signal_log_odds,
            with_score={name: getattr(row, name) for name in SCORE_NAMES},
        )
        for row in connection.execute(query.group_by(*keys))
    ]


def newest_assessments(connection: Connection, service: str | None, limit: int) -> list[Assessment]:
    """Without what they quote."""
    found = newest(connection, matching(service=service), limit, extent="facts")
    return [scored.assessment for scored in found]
