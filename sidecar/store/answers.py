"""Reads and writes answers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    case,
    func,
    literal,
    select,
    tuple_,
    union_all,
)

from sidecar.calibration.terms import packed_terms
from sidecar.calibration.traffic import FLAGGED, UNFLAGGED, UNJUDGED
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import ChatRequest
from sidecar.domain.evidence import Evidence
from sidecar.domain.ids import draw, short_id
from sidecar.domain.scores import Assessment, Verdict
from sidecar.domain.turn import Turn
from sidecar.store import groups
from sidecar.store.batches import append, in_list
from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, aliases, answers

PREVIEW = 500
_TWINS_SEEN = 8


_encode = msgspec.json.Encoder().encode
_turn = msgspec.json.Decoder(Turn).decode
_request = msgspec.json.Decoder(ChatRequest).decode
_evidence = msgspec.json.Decoder(Evidence).decode
_assessment = msgspec.json.Decoder(Assessment).decode
_verdict = msgspec.json.Decoder(Verdict).decode

# Built once, since every batch runs them.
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


def add(connection: Connection, new: Sequence[StoredAnswer]) -> None:
    if new:
        append(connection, answers, [_row(scored) for scored in new])
        groups.register(connection, new)
    for scored in new:
        if (short := short_id(scored.id)) != scored.id:
            alias(connection, "id", short, scored.id)


def save(connection: Connection, changed: Sequence[StoredAnswer]) -> None:
    """Write all but the label. The caller has read these rows with `lock`."""
    if changed:
        rows = [_row(each) | {"key": each.id, "flag": each.verdict.flagged} for each in changed]
        connection.execute(_SAVE, rows)
        groups.register(connection, changed)
        groups.touch(connection, [scored for scored in changed if scored.label is not None])


def save_labels(connection: Connection, labelled: Sequence[StoredAnswer], now: datetime) -> None:
    rows = [
        {
            "key": scored.id,
            "label": scored.label,
            "true_label": scored.true_label,
            "labelled_at": None if scored.label is None else now,
        }
        for scored in labelled
    ]
    if rows:
        connection.execute(answers.update().where(answers.c.id == bindparam("key")), rows)
        groups.touch(connection, labelled)


def lock(connection: Connection, ids: Collection[str]) -> list[StoredAnswer]:
    """Read answers in order to change them. Lock an answer before its job."""
    query = select(answers).where(answers.c.id.in_(ids)).order_by(answers.c.id)
    return read(connection, query.with_for_update()) if ids else []


def lock_free(connection: Connection, ids: Collection[str]) -> list[StoredAnswer]:
    """Like `lock`, but leaves out those that another transaction holds."""
    query = select(answers).where(answers.c.id.in_(ids)).order_by(answers.c.id)
    return read(connection, query.with_for_update(skip_locked=True)) if ids else []


def get_many(connection: Connection, ids: Collection[str]) -> list[StoredAnswer]:
    return read(connection, select(answers).where(answers.c.id.in_(ids))) if ids else []


def sizes_by_trace(connection: Connection, trace_ids: Collection[str]) -> list[AnswerSize]:
    if not trace_ids:
        return []
    length = func.length if connection.dialect.name == "sqlite" else func.octet_length
    size = length(answers.c.turn) + func.coalesce(length(answers.c.request), 0)
    query = select(answers.c.id, answers.c.trace_id, size).where(in_list(answers.c.trace_id, "ids"))
    return [AnswerSize(*row) for row in connection.execute(query, {"ids": trace_ids})]


def lock_overdue(connection: Connection, now: datetime, limit: int) -> list[StoredAnswer]:
    query = select(answers).where(answers.c.settle_by <= now).order_by(answers.c.settle_by)
    return read(connection, query.limit(limit).with_for_update(skip_locked=True))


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
) -> list[StoredAnswer]:
    """A page of answers, without their requests."""
    columns = [column for column in answers.c if column is not answers.c.request]
    query = select(*columns, literal(None).label("request")).where(*conditions)
    if before:
        edge = tuple_(literal(before[0], UtcTime()), literal(before[1]))
        query = query.where(tuple_(answers.c.time, answers.c.id) < edge)
    return read(connection, query.order_by(answers.c.time.desc(), answers.c.id.desc()).limit(limit))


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
    query = select(answers.c.trace_id, answers.c.turn).where(answers.c.trace_id.in_(trace_ids))
    turns = [(trace_id, _turn(turn)) for trace_id, turn in connection.execute(query)]
    return {(trace_id, part): turn.id for trace_id, turn in turns for part in turn.part_ids}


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
            by_library[turn.library[:200]].add(turn.response_id)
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
    groups.touch(connection, [extra] if extra.label is not None else [])
    moved = aliases.delete().where(aliases.c.answer_id == extra.id)
    names = connection.execute(moved.returning(aliases.c.kind, aliases.c.name))
    for kind, name in [("id", extra.id), *names]:
        alias(connection, kind, name, into)


def read(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[StoredAnswer]:
    """Run a query that selects the columns of `answers`."""
    return [_scored(row) for row in connection.execute(query)]


def stored_turn(turn: Turn) -> str:
    """Its messages have a column of their own. An empty request marks that they are partial."""
    partial = ChatRequest(()) if turn.partial_request and not turn.request else turn.partial_request
    return _encode(replace(turn, request=None, partial_request=partial)).decode()


def _scored(row: Row[*tuple[Any, ...]]) -> StoredAnswer:
    turn = _turn(row.turn)
    if row.request:
        field = "partial_request" if turn.partial_request == ChatRequest(()) else "request"
        turn = replace(turn, **{field: _request(row.request)})
    return StoredAnswer(
        turn=turn,
        evidence=_evidence(row.evidence),
        assessment=_assessment(row.assessment),
        verdict=_verdict(row.verdict),
        status=row.status,
        received_at=row.received_at,
        audit=row.audit,
        audit_rate=row.audit_rate,
        score_version=row.score_version,
        revision=row.revision,
        settle_by=row.settle_by,
        settled=row.settled,
        announced=row.announced,
        label=row.label,
        true_label=row.true_label,
        withheld=row.withheld,
        arrival=row.arrival,
        exchange=row.exchange,
        disputes=row.disputes,
        turns_read=row.turns_read,
    )


def _row(scored: StoredAnswer) -> dict[str, Any]:
    turn, assessment, verdict = scored.turn, scored.assessment, scored.verdict
    tools = sorted({use.name[:200] for use in turn.tools})
    codes = sorted({each.code for each in assessment.findings if each.turns_ago <= 0})
    request = turn.request or turn.partial_request
    return assessment.measures() | {
        "id": turn.id,
        "trace_id": turn.trace_id,
        "response_id": turn.response_id,
        "session_id": turn.session_id,
        "service": turn.service,
        "model": turn.model or "",
        "library": (turn.library or "")[:200],
        "tool": turn.tools[0].name[:200] if turn.tools else None,
        "tool_names": _encode(tools).decode() if len(tools) > 1 else None,
        "predicted_class": assessment.predicted_class and assessment.predicted_class[:200],
        "time": scored.time,
        "received_at": scored.received_at,
        "status": scored.status,
        "revision": scored.revision,
        "settle_by": scored.settle_by,
        "settled": scored.settled,
        "announced": scored.announced,
        "withheld": scored.withheld,
        "arrival": scored.arrival,
        "exchange": scored.exchange,
        "disputes": scored.disputes,
        "turns_read": scored.turns_read,
        "score_version": scored.score_version,
        "methods": _encode(assessment.methods).decode(),
        "free_scores": assessment.free_scores and _encode(assessment.free_scores).decode(),
        "signals": _encode(assessment.signals).decode() if assessment.signals else None,
        "finding_codes": _encode(codes).decode() if codes else None,
        "tags": _encode(turn.tags).decode() if turn.tags else None,
        "signal_log_odds": assessment.signal_log_odds,
        "doubt": verdict.doubt,
        "fixed_doubt": verdict.fixed_doubt,
        "terms": packed_terms(turn),
        "p_correct": verdict.p_correct,
        "flagged": verdict.flagged,
        "stage_in_doubt": verdict.stage_in_doubt,
        "audit": scored.audit,
        "audit_rate": scored.audit_rate,
        "sample_key": draw("lot", turn.id),
        "tokens_spent": scored.evidence.tokens,
        "question": turn.question and turn.question[:PREVIEW],
        "reply": turn.answer and turn.answer[:PREVIEW],
        "verdict": _encode(verdict).decode(),
        "assessment": _encode(assessment).decode(),
        "evidence": _encode(scored.evidence).decode(),
        "turn": stored_turn(turn),
        "request": request and _encode(request).decode(),
    }
