"""Reads a group's window for calibration, at a cost that does not grow with the table."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Text,
    cast,
    extract,
    func,
    null,
    select,
    text,
)

from sidecar.calibration.columns import traffic_of
from sidecar.calibration.drift import RECENT
from sidecar.calibration.traffic import Traffic, stack
from sidecar.domain.answer import Group
from sidecar.domain.scores import MEASURES, SCORE_VERSION
from sidecar.store import groups, retention, texts
from sidecar.store.past_traffic import past_traffic
from sidecar.store.tables import TO_REVIEW, answers

Rows = Select[*tuple[Any, ...]]

_NAMES = (
    *MEASURES,
    *("methods", "free_scores", "flagged", "audit", "audit_rate", "label", "sample_key", "time"),
    *("tokens_spent", "predicted_class", "tool", "tool_names", "true_share", "first_flag"),
    *("signals", "fixed_doubt", "p_correct", "conversation_verdict", "priority", "free_verdict"),
    "method_tokens",
)
_COLUMNS = (*answers.c[_NAMES], texts.TERMS)
_NEWEST_FIRST = answers.c.time.desc()
_MAX_CHANGES = 5000
_TIME_ROUNDING = 0.001
_UNIX_EPOCH_IN_JULIAN_DAYS = 2440587.5


@dataclass(frozen=True)
class Labels:
    """A group's labelled answers, as of a label version."""

    rows: Traffic
    version: int
    cut_short: bool  # Older ones were left out, as there were too many.


def last_received(connection: Connection, group: Group) -> datetime | None:
    query = select(answers.c.received_at).where(*_of(group)).order_by(answers.c.received_at.desc())
    last: datetime | None = connection.scalar(query.limit(1))
    return last


def read_labels(
    connection: Connection, group: Group, since: datetime, limit: int, known: Labels | None = None
) -> Labels:
    """The newest labelled answers. With those `known` from before, only changes are read."""
    version = groups.label_version(connection, group)
    rows = _updated(connection, group, known, version) if known else None
    if rows is None or (known and known.cut_short and len(rows) < limit):
        query = _window(group, since).where(answers.c.label.is_not(None))
        rows = _read(connection, query.order_by(_NEWEST_FIRST).limit(limit))
    rows = rows.where(rows.time >= since.timestamp() - _TIME_ROUNDING)
    if len(rows) > limit:
        rows = rows.take(np.argsort(-rows.time, kind="stable")[:limit])
    return Labels(rows, version, cut_short=len(rows) == limit)


def read(
    connection: Connection, group: Group, since: datetime, labels: Labels, sample_size: int
) -> Traffic:
    """Add the newest answers without a label, and a uniform sample of the older ones."""
    if labels.cut_short:
        since = datetime.fromtimestamp(labels.rows.time.min() - _TIME_ROUNDING, UTC)
    unlabelled = _unlabelled(connection, group, since)
    time, sample_key = unlabelled.selected_columns.time, unlabelled.selected_columns.sample_key
    newest = unlabelled.order_by(time.desc())
    some = newest.with_only_columns(time).limit(sample_size + 1).subquery()
    if connection.scalar(select(func.count()).select_from(some)) != sample_size + 1:
        return _in_order(stack([labels.rows, _read(connection, unlabelled)]))
    recent = _read(connection, newest.limit(min(2 * RECENT, 4 * sample_size)))
    sample = _read(connection, unlabelled.order_by(sample_key).limit(sample_size))
    parts, cut = [labels.rows, recent, sample], sample.sample_key.max()
    audit_cut = cut
    if sample.evidence_is_selective and not _has_deleted(connection, group, since):
        # Only these show how the evidence falls, and a uniform sample holds few of them.
        audited = unlabelled.where(text(TO_REVIEW), answers.c.audit)
        audited = audited.where(answers.c.free_verdict.is_not(None)).order_by(sample_key)
        parts.append(more := _read(connection, audited.limit(sample_size)))
        audit_cut = max(more.sample_key.max(), cut) if len(more) == sample_size else 1.0
    rows = stack(parts)
    chance = np.where(rows.audit & rows.has_evidence, audit_cut, cut)
    certain = rows.labelled | (rows.time > recent.time.min())
    rows = replace(rows, mass=np.where(certain, 1, 1 / chance), uniform=rows.sample_key < cut)
    return _in_order(rows.where(certain | (rows.sample_key < chance)))


def window_start(connection: Connection, since: datetime) -> datetime:
    """Labels from before the traffic that retention has left would be weighted against nothing."""
    forgotten = retention.mark(connection, "forgotten")
    return max(since, forgotten + timedelta(microseconds=1)) if forgotten else since


def _unlabelled(connection: Connection, group: Group, since: datetime) -> Rows:
    """With what is left of the answers that were deleted, if there are any."""
    stored = _window(group, since).where(answers.c.label.is_(None))
    if not _has_deleted(connection, group, since):
        return stored
    return select(stored.union_all(_deleted(group, since)).subquery())


def _has_deleted(connection: Connection, group: Group, since: datetime) -> bool:
    return bool(connection.scalar(select(_deleted(group, since).exists())))


def _deleted(group: Group, since: datetime) -> Rows:
    past = past_traffic.c
    columns = (past.get(each.name, cast(null(), each.type)).label(each.name) for each in _COLUMNS)
    return select(*columns).where(
        (past.service == group[0]) & (past.model == group[1]),
        (past.score_version == SCORE_VERSION) & (past.time >= since),
    )


def _updated(connection: Connection, group: Group, known: Labels, version: int) -> Traffic | None:
    """None when the changes cannot be followed: too many, too old, or an answer has gone."""
    ids = groups.changed_ids(connection, group, known.version, version)
    if ids is None or len(ids) > _MAX_CHANGES:
        return None
    # By id alone: given the group as well, a planner may walk the group's index instead.
    by_id = select(*_COLUMNS, *answers.c["service", "model", "score_version"])
    found = by_id.where(answers.c.id.in_(ids)).limit(len(ids)).subquery()
    current = (found.c.service == group[0]) & (found.c.model == group[1])
    changed = _read(
        connection, select(found).where(current, found.c.score_version == SCORE_VERSION)
    )
    if len(changed) != len(ids):
        return None
    kept = known.rows.where(~np.isin(known.rows.sample_key, changed.sample_key))
    return stack([kept, changed.where(changed.labelled)])


def _in_order(rows: Traffic) -> Traffic:
    """Each answer once, in an order that is the same on every replica."""
    return rows.take(np.unique(rows.sample_key, return_index=True)[1])


def _of(group: Group) -> tuple[ColumnElement[bool], ...]:
    return answers.c.service == group[0], answers.c.model == group[1]


def _window(group: Group, since: datetime) -> Rows:
    current = answers.c.score_version == SCORE_VERSION
    return select(*_COLUMNS).where(*_of(group), current, answers.c.time >= since)


def _read(connection: Connection, query: Rows) -> Traffic:
    return traffic_of(packed_columns(connection, query))


def packed_columns(connection: Connection, query: Rows) -> dict[str, list[Any]]:
    """Have the database pack each column as JSON.

    Fetching row by row would wait for the interpreter's lock at every row while ingest is busy.
    """
    rows = query.subquery()
    on_sqlite = connection.dialect.name == "sqlite"

    def packed(column: ColumnElement[Any]) -> ColumnElement[Any]:
        if column.name == "time":
            days = func.julianday(column) - _UNIX_EPOCH_IN_JULIAN_DAYS
            column = func.round(days * 86400 if on_sqlite else extract("epoch", column), 3)
        return func.json_group_array(column) if on_sqlite else cast(func.json_agg(column), Text)

    texts = connection.execute(select(*map(packed, rows.c))).one()
    columns = zip(rows.c.keys(), texts, strict=True)
    return {name: msgspec.json.decode(text or "[]") for name, text in columns}
