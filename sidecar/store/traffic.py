"""Reads a group's window for calibration, at a cost that does not grow with the table."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, Text, cast, extract, func, select

from sidecar.calibration.columns import Columns, numbers, share_of_votes, traffic_of
from sidecar.calibration.drift import RECENT
from sidecar.calibration.traffic import Floats, Traffic
from sidecar.domain.scores import MEASURES, SCORE_VERSION, Assessment
from sidecar.store.snapshots import Group
from sidecar.store.tables import answers, groups

_NAMES = (
    *MEASURES,
    *("methods", "free_scores", "flagged", "audit", "audit_rate", "label", "lot", "received_at"),
    *("tokens_spent", "predicted_class", "tool", "tool_names"),
)
_MAX_TRUE_LABELS = 2000
_TIME_ROUNDING = 0.001
_UNIX_EPOCH_IN_JULIAN_DAYS = 2440587.5

_assessment = msgspec.json.Decoder(Assessment).decode
_newest_first = answers.c.received_at.desc()


def label_version(connection: Connection, group: Group) -> int:
    query = select(groups.c.label_version).where(
        groups.c.service == group[0], groups.c.model == group[1]
    )
    return connection.scalar(query) or 0


def last_received(connection: Connection, group: Group) -> datetime | None:
    query = select(answers.c.received_at).where(*_of(group)).order_by(_newest_first)
    last: datetime | None = connection.scalar(query.limit(1))
    return last


def read(
    connection: Connection, group: Group, since: datetime, max_labels: int, sample_size: int
) -> Traffic:
    """Every labelled answer, the newest answers, and the lowest lots to stand for the rest."""
    window = select(*answers.c[_NAMES]).where(*_of(group), answers.c.score_version == SCORE_VERSION)
    with_label = window.where(answers.c.label.is_not(None), answers.c.received_at >= since)
    labelled = _columns(connection, with_label.order_by(_newest_first).limit(max_labels))
    if len(labelled["lot"]) == max_labels:
        since = datetime.fromtimestamp(min(labelled["received_at"]) - _TIME_ROUNDING, UTC)
    without_label = window.where(answers.c.label.is_(None), answers.c.received_at >= since)
    newest = without_label.order_by(_newest_first)

    parts, edge, cut = [labelled], -np.inf, np.inf
    ids = newest.with_only_columns(answers.c.received_at).limit(sample_size + 1).subquery()
    if connection.scalar(select(func.count()).select_from(ids)) == sample_size + 1:
        parts.append(_columns(connection, newest.limit(2 * RECENT)))
        parts.append(_columns(connection, without_label.order_by(answers.c.lot).limit(sample_size)))
        edge, cut = min(parts[1]["received_at"], default=edge), max(parts[2]["lot"], default=cut)
    else:
        parts.append(_columns(connection, without_label))

    columns = {name: [value for part in parts for value in part[name]] for name in _NAMES}
    lot = numbers(columns["lot"])
    certain = ~np.isnan(numbers(columns["label"])) | (numbers(columns["received_at"]) > edge)
    true_share = _true_shares(connection, with_label, lot)
    traffic = traffic_of(columns, np.where(certain, 1, 1 / cut), lot < cut, true_share)
    # Each answer once, in an order that is the same on every replica.
    _, first = np.unique(lot, return_index=True)
    return traffic.take(first[(certain | traffic.uniform)[first]])


def _of(group: Group) -> tuple[ColumnElement[bool], ...]:
    return answers.c.service == group[0], answers.c.model == group[1]


def _true_shares(connection: Connection, labelled: Select[*tuple[Any, ...]], lot: Floats) -> Floats:
    """For the newest answers with votes and a true label: that label's share of the votes."""
    query = labelled.with_only_columns(*answers.c["lot", "true_label", "assessment"]).where(
        answers.c.true_label.is_not(None), answers.c.ensemble_certainty.is_not(None)
    )
    found = _columns(connection, query.order_by(_newest_first).limit(_MAX_TRUE_LABELS))
    shares = {
        key: share_of_votes(ensemble, label)
        for key, label, text in zip(*found.values(), strict=True)
        if (ensemble := _assessment(text).ensemble)
    }
    return numbers([shares.get(key) for key in lot.tolist()])


def _columns(connection: Connection, query: Select[*tuple[Any, ...]]) -> Columns:
    """Have the database pack each column as JSON.

    Fetching row by row would wait for the interpreter's lock at every row while ingest is busy.
    """
    rows = query.subquery()
    on_sqlite = connection.dialect.name == "sqlite"

    def packed(column: ColumnElement[Any]) -> ColumnElement[Any]:
        if column.name == "received_at":
            days = func.julianday(column) - _UNIX_EPOCH_IN_JULIAN_DAYS
            column = func.round(days * 86400 if on_sqlite else extract("epoch", column), 3)
        return func.json_group_array(column) if on_sqlite else cast(func.json_agg(column), Text)

    texts = connection.execute(select(*map(packed, rows.c))).one()
    return {c.name: msgspec.json.decode(t or "[]") for c, t in zip(rows.c, texts, strict=True)}
