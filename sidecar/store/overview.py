"""Sums up recent traffic: exactly while there is little, and else from a uniform sample."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Row,
    case,
    cast,
    extract,
    func,
    select,
)

from sidecar.domain.scores import SCORE_NAMES, Assessment, Stage
from sidecar.store.answers import matching, newest
from sidecar.store.samples import in_sample
from sidecar.store.tables import SAMPLED_SHARES, answers

# A sparser index is used only when it holds enough of a service's answers. The services share
# this number out, down to the least for each.
_LEAST_SAMPLE = 500
_LEAST_OF_EACH = 40
_MOST_TO_LEAST = 4

_codes = msgspec.json.Decoder(tuple[str, ...]).decode


@dataclass(frozen=True)
class TrafficSample:
    """For each service, the answers of a period whose sample key is below its share."""

    shares: dict[str, float]
    parts: list[list[ColumnElement[bool]]]  # The conditions for each index that is read.


@dataclass(frozen=True)
class Cell:
    """Sampled answers that are alike. `step` counts from the start of the period."""

    step: int
    service: str
    model: str
    tool: str | None
    flagged: bool | None
    label: bool | None
    stage: Stage | None
    findings: tuple[str, ...]  # Their codes.
    sampled: int
    answers: float  # That they stand for, as do the next two.
    with_signals: float
    with_score: dict[str, float]


def newest_time(connection: Connection, service: str | None) -> datetime | None:
    query = select(answers.c.time).where(*matching(service=service))
    time: datetime | None = connection.scalar(query.order_by(answers.c.time.desc()).limit(1))
    return time


def sample_of(connection: Connection, since: datetime, services: Collection[str]) -> TrafficSample:
    """Each service is sampled by itself, so that a busy one cannot hide a quiet one."""
    least = max(_LEAST_SAMPLE // max(len(services), 1), _LEAST_OF_EACH)
    shares: dict[str, float] = {}
    parts, service, period = [], answers.c.service, answers.c.time >= since
    for share in sorted(SAMPLED_SHARES):
        if not (left := [name for name in services if name not in shares]):
            break
        counts = select(service, func.count()).where(period, in_sample(share), service.in_(left))
        found = connection.execute(counts.group_by(service)).all()
        if sum(count for _, count in found) < _LEAST_SAMPLE:
            continue
        kept = {
            name: share * min(1.0, _MOST_TO_LEAST * least / count)
            for name, count in found
            if count >= least
        }
        if kept:
            drawn = answers.c.sample_key < case(kept, value=service)
            parts.append([period, in_sample(share), service.in_(list(kept)), drawn])
            shares |= kept
    if left := [name for name in services if name not in shares]:
        parts.append([period, service.in_(left)])
    return TrafficSample(shares | dict.fromkeys(left, 1.0), parts)


def cells(
    connection: Connection, sample: TrafficSample, since: datetime, step: timedelta
) -> list[Cell]:
    seconds = cast(func.floor(extract("epoch", answers.c.time)), BigInteger)
    steps = ((seconds - int(since.timestamp())) // int(step.total_seconds())).label("step")
    keys = [steps, *answers.c["service", "model", "tool", "flagged", "label", "stage_in_doubt"]]
    keys.append(answers.c.finding_codes)
    counts = [func.count(answers.c[name]).label(name) for name in ("signal_log_odds", *SCORE_NAMES)]
    query = select(*keys, func.count().label("size"), *counts).group_by(*keys)
    rows = (row for part in sample.parts for row in connection.execute(query.where(*part)))
    return [_cell(row, sample.shares[row.service]) for row in rows]


def _cell(row: Row[*tuple[Any, ...]], share: float) -> Cell:
    step, service, model, tool, flagged, label, stage, codes, size, with_signals, *scores = row
    return Cell(
        *(step, service, model, tool, flagged, label, stage),
        findings=_codes(codes) if codes else (),
        sampled=size,
        answers=size / share,
        with_signals=with_signals / share,
        with_score={name: count / share for name, count in zip(SCORE_NAMES, scores, strict=True)},
    )


def newest_assessments(connection: Connection, service: str | None, limit: int) -> list[Assessment]:
    """Without what they quote."""
    found = newest(connection, matching(service=service), limit, extent="facts")
    return [scored.assessment for scored in found]
