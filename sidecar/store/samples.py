"""Reads samples of one service's answers, at a cost that hardly grows with the table."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, func, literal_column, select, true

from sidecar.calibration.comparison.results import SeenValue
from sidecar.calibration.comparison.sample import AnswerSample, sample_of
from sidecar.domain.scores import MEASURES, SCORE_VERSION
from sidecar.store import retention
from sidecar.store.batches import in_list
from sidecar.store.filters import has_tag_value
from sidecar.store.tables import SAMPLED_SHARES, answer_texts, answers
from sidecar.store.traffic import Rows, packed_columns

Conditions = list[ColumnElement[bool]]

MODEL = "model"  # Chooses answers as the key of a tag does.

_COLUMNS = answers.c[
    (
        *MEASURES,
        *("id", "session_id", "trace_id", "time", "sample_key", "label", "audit", "audit_rate"),
        *("methods", "free_scores", "signals", "finding_codes", "flagged", "first_flag"),
        *("fixed_doubt", "p_correct", "predicted_class", "tool", "tool_names"),
        *("conversation_verdict", "priority", "free_verdict", "method_tokens"),
    )
]
# Beyond this many answers, the search for a release keeps to the time in which it was seen.
_TOO_MANY_TO_SCAN = 50_000
_ENOUGH_SIGHTINGS = 8
_SLACK = timedelta(minutes=1)
_ENOUGH_TO_ESTIMATE = 400
_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_QUESTION_START = 500


@dataclass(frozen=True)
class Stretch:
    """Some answers of a service. `until` does not count, and `value` is a key and its value."""

    service: str
    since: datetime | None = None
    until: datetime | None = None
    value: tuple[str, str] | None = None


@dataclass(frozen=True)
class _Draw:
    among: Conditions
    drawn: Conditions
    share: float


def in_sample(share: float) -> ColumnElement[bool]:
    """Written out, or the planner cannot see that a partial index applies."""
    return answers.c.sample_key < literal_column(repr(share)) if share < 1 else true()


def read(connection: Connection, stretches: Sequence[Stretch], size: int) -> AnswerSample:
    """Of each stretch, at most about `size` labelled answers and `size` others."""
    parts: list[tuple[dict[str, list[Any]], float]] = []
    for stretch in stretches:
        draw = _draw(connection, stretch, size)
        queries = [(draw.among, 1.0)]
        if draw.share < 1:
            labelled = [*draw.among, answers.c.label.is_not(None)]
            share = size / max(connection.scalar(select(func.count()).where(*labelled)) or 0, size)
            queries = [
                ([*labelled, answers.c.sample_key < share], share),
                ([*draw.among, *draw.drawn, answers.c.label.is_(None)], draw.share),
            ]
        for conditions, share in queries:
            parts.append((packed_columns(connection, select(*_COLUMNS).where(*conditions)), share))
    mass = np.repeat([1 / share for _, share in parts], [len(each["id"]) for each, _ in parts])
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(mass))
    for name in _COLUMNS.keys():  # noqa: SIM118
        columns[name] = [value for each, _ in parts for value in each[name]]
    return sample_of(columns, mass)


def holds_at_most(connection: Connection, stretch: Stretch, count: int) -> bool:
    some = select(answers.c.time).where(*_in_time(stretch)).limit(count + 1).subquery()
    return (connection.scalar(select(func.count()).select_from(some)) or 0) <= count


def seen_values(connection: Connection, stretches: Sequence[Stretch], size: int) -> list[SeenValue]:
    """The models and the tags' values in a sample of each stretch, in the order of appearance."""
    found: dict[tuple[str, str], list[tuple[datetime, datetime, float]]] = defaultdict(list)
    keys, time = answers.c["model", "tags"], answers.c.time
    for stretch in stretches:
        draw = _draw(connection, stretch, size)
        query: Rows = select(*keys, func.min(time), func.max(time), func.count()).group_by(*keys)
        rows = connection.execute(query.where(*draw.among, *draw.drawn))
        for model, tags, first, last, count in rows:
            for key, name in (msgspec.json.decode(tags or "{}") | {MODEL: model}).items():
                if name:
                    found[key, name].append((first, last, count / draw.share))
    values = []
    for (key, name), sightings in found.items():
        firsts, lasts, counts = zip(*sightings, strict=True)
        values.append(SeenValue(key, name, min(firsts), max(lasts), sum(counts)))
    return sorted(values, key=lambda each: (each.first, each.name))


def questions(connection: Connection, ids: Collection[str]) -> dict[str, str]:
    """The start of each question that is still kept."""
    key, start = answer_texts.c.answer_id, func.substr(answer_texts.c.question, 1, _QUESTION_START)
    query = select(key, start).where(in_list(key, "ids"), answer_texts.c.size > 0)
    rows = connection.execute(query, {"ids": list(ids)}) if len(ids) else ()
    return {answer_id: question for answer_id, question in rows if question}


def _in_time(stretch: Stretch) -> Conditions:
    return [
        answers.c.service == stretch.service,
        *([answers.c.time >= stretch.since] if stretch.since else []),
        *([answers.c.time < stretch.until] if stretch.until else []),
    ]


def _draw(connection: Connection, stretch: Stretch, size: int) -> _Draw:
    """From the sparsest index that holds enough of the answers."""
    among, time = _in_time(stretch), answers.c.time
    # Where retention has left only the labelled answers, they would pass for all traffic.
    deleted = retention.mark(connection, "deleted")
    kept = [answers.c.score_version == SCORE_VERSION]
    kept += [answers.c.received_at > deleted] if deleted else []
    wanted = _has(*stretch.value) if stretch.value else true()
    if holds_at_most(connection, stretch, size):
        return _Draw([*among, *kept, wanted], [], 1.0)
    sightings = (each.filter(wanted) for each in (func.count(), func.min(time), func.max(time)))
    query: Rows = select(func.count(), *sightings)
    count, expected = 0, 0.0
    for share in (*sorted(SAMPLED_SHARES), 1.0):
        if count < _ENOUGH_TO_ESTIMATE:
            counted = query.where(*among, in_sample(share))
            total, count, first, last = connection.execute(counted).one()
            expected = count / share
            if stretch.value and total / share > _TOO_MANY_TO_SCAN and count >= _ENOUGH_SIGHTINGS:
                margin = (last - first) * _ENOUGH_SIGHTINGS / count + _SLACK
                among.append(time.between(*_widened(first, last, margin)))
        if expected * share >= size / 3:
            break
    drawn = min(share, size / max(expected, 1))
    conditions = [in_sample(share), answers.c.sample_key < drawn]
    return _Draw([*among, *kept, wanted], conditions, drawn)


def _widened(first: datetime, last: datetime, margin: timedelta) -> tuple[datetime, datetime]:
    """An app's clock may stand at either end of the calendar."""
    return first - min(margin, first - _EARLIEST), last + min(margin, _LATEST - last)


def _has(key: str, value: str) -> ColumnElement[bool]:
    return answers.c.model == value if key == MODEL else has_tag_value(key, value)
