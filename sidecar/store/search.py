"""Finds answers by their words and properties, at a cost that the table's size does not set."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    cast,
    func,
    literal,
    or_,
    select,
    tuple_,
    type_coerce,
)

from sidecar.domain.answer import Status, StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.scores import Stage
from sidecar.parsing.json_values import clean
from sidecar.store import answers as stored
from sidecar.store.filters import has_finding, has_tag, most_doubtful
from sidecar.store.tables import UtcTime, answers

Flag = Literal["true", "false", "unknown"]
Label = Literal["any", "correct", "incorrect", "none"]
Position = tuple[datetime, str]  # An answer's time and id.
Conditions = list[ColumnElement[bool]]

MAX_WORDS = 12

_FLAGS: dict[Flag, ColumnElement[bool]] = {
    "true": answers.c.flagged == literal(True),
    "false": answers.c.flagged == literal(False),
    "unknown": answers.c.flagged.is_(None),
}
_LABELS: dict[Label, ColumnElement[bool]] = {
    "any": answers.c.label.is_not(None),
    "correct": answers.c.label.is_(True),
    "incorrect": answers.c.label.is_(False),
    "none": answers.c.label.is_(None),
}
_position = tuple_(answers.c.time, answers.c.id)


class Filters(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    q: Annotated[str, Field(max_length=500)] | None = None
    """Words that the question or the reply must hold; or an answer, trace or response id."""
    service: str | None = None
    model: str | None = None
    tool: str | None = None
    finding: str | None = None
    """The code of a finding in the answer's own turn, or in the user's reaction to it."""
    tag: str | None = None
    """KEY:VALUE."""
    session_id: str | None = None
    flagged: Flag | None = None
    label: Label | None = None
    stage: Stage | None = None
    status: Status | None = None
    audit: bool | None = None
    confident_wrong: bool = False
    """Only answers that were not flagged and are labelled incorrect."""
    since: date | None = None
    """The first day, in UTC."""
    until: date | None = None
    """The last day, in UTC."""

    @model_validator(mode="before")
    @classmethod
    def _cleaned(cls, given: Any) -> Any:
        return clean(given)


@dataclass(frozen=True)
class SearchPage:
    """`next` is where to go on. With `gave_up` the page is short because the depth ran out."""

    answers: list[StoredAnswer]
    next: Position | None = None
    gave_up: bool = False


def search(
    connection: Connection, filters: Filters, before: Position | None, limit: int, depth: int
) -> SearchPage:
    """Newest first, among the `depth` answers that come next in the best index."""
    indexed, others = _conditions(connection, filters)
    edge = _position_at(connection, indexed, before, depth) if others else None
    within = [_position >= _as_sql(edge)] if edge else []
    found = stored.newest(connection, [*indexed, *others, *within], limit + 1, before)
    if len(found) > limit:
        return SearchPage(found[:limit], (found[limit - 1].time, found[limit - 1].id))
    return SearchPage(found, edge, gave_up=edge is not None)


def search_by_doubt(connection: Connection, filters: Filters, limit: int, depth: int) -> SearchPage:
    """The most doubtful of the newest `depth` answers in the best index. `next` is the oldest."""
    indexed, others = _conditions(connection, filters)
    edge = _position_at(connection, indexed, None, depth)
    within = [_position >= _as_sql(edge)] if edge else []
    return SearchPage(most_doubtful(connection, [*indexed, *others, *within], limit), edge)


def _position_at(
    connection: Connection, indexed: Conditions, before: Position | None, depth: int
) -> Position | None:
    """The last answer within the depth; None when no answer lies beyond it."""
    query = select(answers.c.time, answers.c.id).where(*indexed)
    if before:
        query = query.where(_position < _as_sql(before))
    query = query.order_by(answers.c.time.desc(), answers.c.id.desc())
    rows = connection.execute(query.offset(depth - 1).limit(2)).all()
    return (rows[0].time, rows[0].id) if len(rows) == 2 else None


def _as_sql(position: Position) -> ColumnElement[Any]:
    return tuple_(literal(position[0], UtcTime()), literal(position[1]))


def _conditions(connection: Connection, filters: Filters) -> tuple[Conditions, Conditions]:
    """Those that one index answers in order of time, and those that need each row read."""
    named = _named(connection, filters.q.strip()) if filters.q else set()
    # The most selective first.
    leading: Conditions = [answers.c.id.in_(named)] if named else []
    leading += stored.matching(session_id=filters.session_id)
    if filters.confident_wrong or filters.label not in (None, "none"):
        leading.append(_LABELS["any"])
    others = stored.matching(
        model=filters.model,
        stage_in_doubt=filters.stage,
        status=filters.status,
        audit=filters.audit,
    )
    if filters.flagged:
        (leading if filters.flagged == "true" else others).append(_FLAGS[filters.flagged])
    leading += stored.matching(service=filters.service)
    if filters.label not in (None, "any"):
        others.append(_LABELS[filters.label])
    if filters.confident_wrong:
        others += [_LABELS["incorrect"], _FLAGS["false"]]
    if filters.tool:
        others.append(_used(filters.tool))
    if filters.finding:
        others.append(has_finding(filters.finding))
    if filters.tag:
        others.append(has_tag(filters.tag))
    if filters.q and not named:
        others += [_mentions(connection, word) for word in _words(filters.q)]
    return [*leading[:1], *_days(filters)], [*leading[1:], *others]


def _days(filters: Filters) -> Conditions:
    days = []
    if filters.since:
        days.append(answers.c.time >= datetime.combine(filters.since, time.min, UTC))
    if filters.until:
        days.append(answers.c.time <= datetime.combine(filters.until, time.max, UTC))
    return days


def _named(connection: Connection, text: str) -> set[str]:
    """The answers that have this id, trace id or response id."""
    for key, value in (("id", text), ("trace_id", canonical_trace_id(text))):
        if found := stored.ids_by(connection, key, [value]):
            return found[value]
    # Some servers give every reply the same id.
    responses = select(answers.c.id).where(answers.c.response_id == text).limit(1000)
    return set(connection.scalars(responses))


def _used(tool: str) -> ColumnElement[bool]:
    listed = re.escape(msgspec.json.encode(tool).decode())
    return or_(answers.c.tool == tool, answers.c.tool_names.regexp_match(listed))


def _words(text: str) -> list[str]:
    """Each must occur. Double quotes make a phrase."""
    words = [phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', text)]
    if len(words) > MAX_WORDS:
        raise InvalidInputError(
            f"a search takes at most {MAX_WORDS} words; put a phrase in double quotes"
        )
    return words


def _mentions(connection: Connection, word: str) -> ColumnElement[bool]:
    """Only a text that is longer than its preview is read from the turn's JSON."""
    as_json = type_coerce if connection.dialect.name == "sqlite" else cast
    turn, pattern = as_json(answers.c.turn, JSON), _in_any_case(word)
    places = []
    for preview, key in ((answers.c.question, "question"), (answers.c.reply, "answer")):
        whole = turn[key].as_string().regexp_match(pattern)
        places += [preview.regexp_match(pattern), (func.length(preview) >= stored.PREVIEW) & whole]
    return or_(*places)


def _in_any_case(word: str) -> str:
    """SQLite, and PostgreSQL in the C locale, fold the case of ASCII letters alone."""
    pattern = ""
    for character in word:
        cases = {
            each for each in (character, character.lower(), character.upper()) if len(each) == 1
        }
        pattern += f"[{''.join(sorted(cases))}]" if len(cases) > 1 else re.escape(character)
    return pattern
