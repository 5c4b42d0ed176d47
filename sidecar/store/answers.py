"""Reads and writes answers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple, get_args

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Select,
    bindparam,
    case,
    func,
    literal,
    select,
    tuple_,
    union_all,
)

from sidecar.calibration.columns import true_share
from sidecar.calibration.traffic import FLAGGED, UNFLAGGED, UNJUDGED
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.ids import short_id
from sidecar.domain.turn import Turn
from sidecar.store import groups, reasons, texts
from sidecar.store.answer_reading import Extent, answers_in, with_text
from sidecar.store.answer_rows import AnswerRows, rows_of
from sidecar.store.batches import append, in_list
from sidecar.store.database import insert
from sidecar.store.layers import LONGEST_NAME
from sidecar.store.tables import UtcTime, aliases, answer_texts, answers

_TWINS_SEEN = 8
_BYTES_AT_ONCE = 16 * 2**20

# Built once, since every batch runs them.
_IDS = select(answers.c.id).where(in_list(answers.c.id, "ids")).order_by(answers.c.id)
_LOCK, _LOCK_FREE = _IDS.with_for_update(), _IDS.with_for_update(skip_locked=True)
_BY_ID = {extent: with_text(_IDS.with_only_columns(answers), extent) for extent in get_args(Extent)}
_SIZE = func.coalesce(
    select(answer_texts.c.size).where(answer_texts.c.answer_id == answers.c.id).scalar_subquery(), 0
)
_SIZES_BY_TRACE = select(*answers.c["id", "trace_id"], _SIZE).where(
    in_list(answers.c.trace_id, "ids")
)
_RELATED = union_all(
    select(answers.c.id).where(in_list(answers.c.id, "ids")),
    select(answers.c.id).where(in_list(answers.c.trace_id, "trace_ids")),
    select(aliases.c.answer_id).where(
        aliases.c.kind == "trace_id", in_list(aliases.c.name, "trace_ids")
    ),
)
_TWINS = (
    select(answers.c.id)
    .where(in_list(answers.c.response_id, "response_ids"))
    .where(answers.c.library != bindparam("library"), answers.c.library != "")
    .order_by(answers.c.received_at.desc())
    .limit(bindparam("most"))
)
# Labels were chosen by the flag that people saw, so their weights need the one that settled first.
_FIRST_FLAG = case(
    (answers.c.first_flag.is_not(None) | ~answers.c.settled, answers.c.first_flag),
    (answers.c.flagged.is_not_distinct_from(bindparam("flag", type_=Boolean)), None),
    (answers.c.flagged.is_(None), UNJUDGED),
    (answers.c.flagged, FLAGGED),
    else_=UNFLAGGED,
)
_SAVE = answers.update().where(answers.c.id == bindparam("key")).values(first_flag=_FIRST_FLAG)


class AnswerSize(NamedTuple):
    id: str
    trace_id: str
    size: int  # The bytes of its text.


def add(connection: Connection, new: Sequence[StoredAnswer], with_class_names: bool = True) -> None:
    """With the setting that retention will apply, it need not rewrite them."""
    if not new:
        return
    rows = rows_of(new, [with_class_names] * len(new))
    _keep_reasons(connection, new, rows)
    append(connection, answers, rows.answers)
    texts.add(connection, [text for text in rows.texts if text.row["size"]])
    for scored in new:
        if (short := short_id(scored.id)) != scored.id:
            alias(connection, "id", short, scored.id)


def save(connection: Connection, changed: Sequence[StoredAnswer]) -> None:
    """Write all but the label. The caller has read these rows with `lock`."""
    if not changed:
        return
    latest = {scored.id: scored for scored in changed}
    modes = {
        e.answer_id: e.with_class_names is not False for e in texts.entries(connection, latest)
    }
    rows = rows_of(list(latest.values()), [modes.get(key, True) for key in latest])
    _keep_reasons(connection, changed, rows)
    values = [row | {"key": row["id"], "flag": row["flagged"]} for row in rows.answers]
    connection.execute(_SAVE, values)
    texts.rewrite(connection, [text for text in rows.texts if text.row["answer_id"] in modes])
    groups.touch(connection, [scored for scored in changed if scored.label is not None])


def save_labels(connection: Connection, labelled: Sequence[StoredAnswer], now: datetime) -> None:
    rows = [
        {
            "key": scored.id,
            "label": scored.label,
            "true_label": scored.true_label,
            "true_share": true_share(scored.assessment.ensemble, scored.true_label),
            "labelled_at": None if scored.label is None else now,
        }
        for scored in labelled
    ]
    if rows:
        connection.execute(answers.update().where(answers.c.id == bindparam("key")), rows)
        groups.touch(connection, labelled)


def lock(connection: Connection, ids: Collection[str]) -> list[StoredAnswer]:
    """Read answers in order to change them. Lock an answer before its job."""
    return get_many(connection, ids if _is_alone(connection) else lock_ids(connection, ids))


def lock_free(connection: Connection, ids: Collection[str]) -> list[StoredAnswer]:
    """Like `lock`, but leaves out those that another transaction holds."""
    return get_many(connection, lock_ids(connection, ids, skip_locked=True))


def lock_ids(
    connection: Connection, ids: Collection[str], skip_locked: bool = False
) -> Sequence[str]:
    """A statement that waits for a row would give the text as it was before, so it reads none."""
    query = _LOCK_FREE if skip_locked else _LOCK
    return connection.scalars(query, {"ids": ids}).all() if ids else []


def lock_overdue(connection: Connection, now: datetime, limit: int) -> list[StoredAnswer]:
    """Fewer than `limit` when they are long."""
    query = select(answers.c.id, _SIZE).where(answers.c.settle_by <= now)
    query = query.order_by(answers.c.settle_by).limit(limit)
    rows = connection.execute(query.with_for_update(of=answers, skip_locked=True)).all()
    before = accumulate((size for _, size in rows), initial=0)
    return get_many(connection, [row.id for row in rows if next(before) < _BYTES_AT_ONCE])


def get_many(
    connection: Connection, ids: Collection[str], extent: Extent = "whole"
) -> list[StoredAnswer]:
    return answers_in(connection, _BY_ID[extent], extent, ids=ids) if ids else []


def sizes_by_trace(connection: Connection, trace_ids: Collection[str]) -> list[AnswerSize]:
    rows = connection.execute(_SIZES_BY_TRACE, {"ids": trace_ids}) if trace_ids else ()
    return list(map(AnswerSize._make, rows))


def get(connection: Connection, answer_id: str) -> StoredAnswer | None:
    """Also finds an answer by the id of one that was merged into it."""
    merged = select(aliases.c.answer_id).where(aliases.c.kind == "id", aliases.c.name == answer_id)
    for condition in (answers.c.id == answer_id, answers.c.id.in_(merged)):
        if found := read(connection, select(answers).where(condition).limit(1)):
            return found[0]
    return None


def newest(
    connection: Connection,
    conditions: Iterable[ColumnElement[bool]],
    limit: int,
    before: tuple[datetime, str] | None = None,
    extent: Extent = "turn",
) -> list[StoredAnswer]:
    """A page of answers, without their requests."""
    query = select(answers).where(*conditions)
    if before:
        edge = tuple_(literal(before[0], UtcTime()), literal(before[1]))
        query = query.where(tuple_(answers.c.time, answers.c.id) < edge)
    query = query.order_by(answers.c.time.desc(), answers.c.id.desc())
    return read(connection, query.limit(limit), extent)


def matching(**values: str | bool | None) -> list[ColumnElement[bool]]:
    """Conditions for `newest`: each named column has its value. None asks for nothing."""
    return [answers.c[name] == value for name, value in values.items() if value is not None]


def ids_by(connection: Connection, key: str, values: Collection[str]) -> dict[str, set[str]]:
    """The ids of the answers whose `id`, `trace_id` or `response_id` has each value."""
    query = select(answers.c[key], answers.c.id).where(answers.c[key].in_(values))
    aliased = select(aliases.c.name, aliases.c.answer_id).where(
        aliases.c.kind == key, aliases.c.name.in_(values)
    )
    found: dict[str, set[str]] = {}
    for value, answer_id in connection.execute(query.union_all(aliased)) if values else ():
        found.setdefault(value, set()).add(answer_id)
    return found


def holders(connection: Connection, trace_ids: Collection[str]) -> dict[tuple[str, str], str]:
    """The answer that each span of these traces is part of, by trace id and span id."""
    query = select(answers).where(answers.c.trace_id.in_(trace_ids))
    turns = [scored.turn for scored in read(connection, query, "facts")]
    return {(turn.trace_id or "", part): turn.id for turn in turns for part in turn.part_ids}


def related(connection: Connection, turns: Sequence[Turn]) -> set[str]:
    """The ids of the answers that these turns may revise or repeat."""
    keys = {
        "ids": [turn.id for turn in turns],
        "trace_ids": {turn.trace_id for turn in turns if turn.trace_id},
    }
    return _possible_twins(connection, turns).union(connection.scalars(_RELATED, keys))


def _possible_twins(connection: Connection, turns: Sequence[Turn]) -> set[str]:
    """The ids of answers for which another library reported one of these turns' response ids."""
    by_library: dict[str, set[str]] = defaultdict(set)
    for turn in turns:
        if turn.response_id and turn.library:
            by_library[turn.library[:LONGEST_NAME]].add(turn.response_id)
    most = _TWINS_SEEN * len(turns)  # Some servers give every reply the same id.
    found: set[str] = set()
    for library, response_ids in by_library.items():
        keys = {"response_ids": response_ids, "library": library, "most": most}
        found.update(connection.scalars(_TWINS, keys))
    return found


def alias(connection: Connection, kind: str, name: str, answer_id: str) -> None:
    statement = insert(connection, aliases).on_conflict_do_nothing()
    connection.execute(statement, {"kind": kind, "name": name, "answer_id": answer_id})


def merge(connection: Connection, extra: StoredAnswer, into: str) -> None:
    """Remove an answer that proved to be part of another. Its id leads to that one."""
    connection.execute(answers.delete().where(answers.c.id == extra.id))
    texts.remove(connection, [extra.id])
    groups.touch(connection, [extra] if extra.label is not None else [])
    moved = aliases.delete().where(aliases.c.answer_id == extra.id)
    names = connection.execute(moved.returning(aliases.c.kind, aliases.c.name))
    for kind, name in [("id", extra.id), *names]:
        alias(connection, kind, name, into)


def read(
    connection: Connection, query: Select[*tuple[Any, ...]], extent: Extent = "whole"
) -> list[StoredAnswer]:
    """Run a query that selects the columns of `answers`, and locks nothing."""
    return answers_in(connection, with_text(query, extent), extent)


def _is_alone(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"  # Its writers take turns.


def _keep_reasons(connection: Connection, stored: Sequence[StoredAnswer], rows: AnswerRows) -> None:
    if reasons.keep(connection, rows.reasons):
        groups.register(connection, stored)
