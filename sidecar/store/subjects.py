"""The traces and records that each session id and user id was seen in, so that it erases them."""

from collections.abc import Collection, Container, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Index, Table, Text, exists, or_, select

from sidecar.domain.erasure import Kind, Name
from sidecar.store.batches import append_missing, in_list
from sidecar.store.erasures import digest_of
from sidecar.store.tables import UtcTime, aliases, answers, metadata, partial_index
from sidecar.store.traces import traces

subjects = Table(
    "subjects",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("kind", Text, primary_key=True),  # `session` or `user`.
    Column("target_kind", Text, primary_key=True),  # `trace`, or `answer` for a record.
    Column("target", Text, primary_key=True),
    # Set until it is known to lead to an answer. Many traces never do, and their rows must go.
    Column("check_at", UtcTime),
    Index("subjects_by_target", "target"),
    partial_index("subjects_to_check", "check_at", where="check_at IS NOT NULL"),
)

_C = subjects.c
_AT_ONCE = datetime.fromtimestamp(0, UTC)
_OF_TARGETS = in_list(_C.target, "targets")
_IS_STAGED = exists().where(traces.c.trace_id == _C.target)
_IS_ANSWERED = or_(
    exists().where(answers.c.trace_id == _C.target),
    exists().where(answers.c.id == _C.target),
    exists().where(aliases.c.name == _C.target, aliases.c.kind == "trace_id"),
)


class SubjectLink(NamedTuple):
    name: Name
    target: Name


def add(
    connection: Connection,
    seen: Iterable[SubjectLink],
    answered: Container[Name],
    check_at: datetime,
) -> None:
    rows = [
        {
            "digest": digest_of(name),
            "kind": kind,
            "target_kind": target_kind,
            "target": target,
            "check_at": None if (target_kind, target) in answered else check_at,
        }
        for (kind, name), (target_kind, target) in sorted(seen)
    ]
    append_missing(connection, subjects, rows)


def targets_of(
    connection: Connection, kind: Kind, names: Collection[str], limit: int | None = None
) -> set[Name]:
    query = select(_C.target_kind, _C.target).where(*_naming(kind)).limit(limit)
    rows = connection.execute(query, {"digests": list(map(digest_of, names))})
    return {(target_kind, target) for target_kind, target in rows}


def stored(connection: Connection, kind: Kind, names: Collection[str]) -> set[str]:
    """Those of these ids that lead to something which is still stored."""
    by_digest = {digest_of(name): name for name in names}
    query = select(_C.digest).distinct().where(*_naming(kind), or_(_IS_STAGED, _IS_ANSWERED))
    return {by_digest[each] for each in connection.scalars(query, {"digests": by_digest})}


def forget(connection: Connection, targets: Collection[Name]) -> None:
    for kind in {kind for kind, _ in targets}:
        named = subjects.delete().where(_OF_TARGETS, _C.target_kind == kind)
        connection.execute(named, {"targets": [name for each, name in targets if each == kind]})


def forget_unused(connection: Connection, targets: Collection[str]) -> None:
    unused = subjects.delete().where(_OF_TARGETS, ~_IS_STAGED, ~_IS_ANSWERED)
    connection.execute(unused, {"targets": targets})


def release(connection: Connection, targets: Collection[str]) -> None:
    """For those whose answers were deleted. A trace that is still open is looked at again."""
    forget_unused(connection, targets)
    waiting = subjects.update().where(_OF_TARGETS, _C.check_at.is_(None), ~_IS_ANSWERED)
    connection.execute(waiting.values(check_at=_AT_ONCE), {"targets": targets})


def to_check(connection: Connection, now: datetime, limit: int) -> list[str]:
    query = select(_C.target).where(_C.check_at <= now).order_by(_C.check_at).limit(limit)
    return list(connection.scalars(query))


def check(connection: Connection, targets: Collection[str], again_at: datetime) -> None:
    """The caller holds the locks of these traces."""
    forget_unused(connection, targets)
    named, keys = subjects.update().where(_OF_TARGETS), {"targets": targets}
    connection.execute(named.where(~_IS_STAGED).values(check_at=None), keys)
    connection.execute(named.where(_IS_STAGED).values(check_at=again_at), keys)


def _naming(kind: Kind) -> tuple[ColumnElement[bool], ...]:
    return in_list(_C.digest, "digests"), _C.kind == kind
