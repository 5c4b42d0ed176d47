"""The filters of a search, the queue and an export, and the conditions that they stand for."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from sqlalchemy import (
    ColumnElement,
    Connection,
    exists,
    func,
    literal,
    or_,
    select,
)

from sidecar.domain.answer import Status
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.labels import SET_ASIDE
from sidecar.domain.scores import Stage
from sidecar.parsing.json_values import clean
from sidecar.store import answers as stored
from sidecar.store.filters import between, has_finding, has_tag
from sidecar.store.search_words import in_any_case, patterns_of
from sidecar.store.tables import answer_texts, answers, feedback

Flag = Literal["true", "false", "unknown"]
Label = Literal["any", "correct", "incorrect", "none"]
Conditions = list[ColumnElement[bool]]

_MOST_NAMED = 1000  # Some servers give every reply the same id.
FEW_NAMED = 50
_LONGEST_WORD = 23  # A longer id is taken for nothing else.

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


def _day_or_time(given: Any) -> Any:
    """A time with no zone is in UTC."""
    if not isinstance(given, str):
        return given
    try:
        if len(given) <= len("2026-01-31"):
            return date.fromisoformat(given)
        moment = datetime.fromisoformat(given)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("write a day or a time, as 2026-01-31 or 2026-01-31T09:30:00Z") from None


DayOrTime = Annotated[datetime | date, BeforeValidator(_day_or_time)]


class Filters(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    q: Annotated[str, Field(max_length=500)] | None = None
    """Words that the question or the reply must hold, a tool's name, or any id."""
    service: str | None = None
    model: str | None = None
    tool: str | None = None
    predicted_class: Annotated[str | None, Field(alias="class")] = None
    finding: str | None = None
    """The code of a finding in the answer's own turn, or in the user's reaction to it."""
    tag: str | None = None
    """KEY:VALUE."""
    session_id: str | None = None
    flagged: Flag | None = None
    label: Label | None = None
    category: str | None = None
    """A kind of mistake that a reviewer's last word names."""
    conversation: Literal["right", "wrong"] | None = None
    """The verdict on its whole conversation, where that has several turns."""
    stage: Stage | None = None
    status: Status | None = None
    audit: bool | None = None
    confident_wrong: bool = False
    """Only answers that were not flagged and are labelled incorrect."""
    since: DayOrTime | None = None
    """The first day in UTC, or the first moment."""
    until: DayOrTime | None = None
    """The last day in UTC, or the last moment."""

    @model_validator(mode="before")
    @classmethod
    def _cleaned(cls, given: Any) -> Any:
        return clean(given)

    def parameters(self) -> dict[str, Any]:
        """Those that are set, as a URL has them."""
        names = set(Filters.model_fields)
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True, include=names)


@dataclass(frozen=True)
class Selection:
    named: Conditions  # For the answers that have the query as an id. Empty if there are none.
    indexed: Conditions  # One index answers these in order of time.
    others: Conditions  # These need each row read.


def selection_of(connection: Connection, filters: Filters) -> Selection:
    query = (filters.q or "").strip()
    leading, others = _conditions(filters)
    period = between(_moment(filters.since, time.min), _moment(filters.until, time.max))
    ids, names = _named(connection, query) if query else (set(), [])
    if len(ids) > FEW_NAMED or (ids and len(query) > _LONGEST_WORD):
        return Selection([], [or_(*names), *period], [*leading, *others])
    named = [answers.c.id.in_(ids), *period, *leading, *others] if ids else []
    others += [answers.c.id.not_in(ids)] if ids else []
    for pattern in patterns_of(query):
        tools = (column.regexp_match(pattern) for column in answers.c["tool", "tool_names"])
        others.append(or_(*tools, _mentions(pattern)))
    return Selection(named, [*leading[:1], *period], [*leading[1:], *others])


def _conditions(filters: Filters) -> tuple[Conditions, Conditions]:
    """Those that have an index, the most selective first, and the others."""
    leading = stored.matching(session_id=filters.session_id)
    others = stored.matching(
        model=filters.model,
        predicted_class=filters.predicted_class,
        stage_in_doubt=filters.stage,
        status=filters.status,
        audit=filters.audit,
    )
    if filters.conversation:
        leading.append(answers.c.conversation_verdict.is_not(None))
        others.append(answers.c.conversation_verdict.is_(filters.conversation == "right"))
    if filters.confident_wrong or filters.category or filters.label not in (None, "none"):
        leading.append(_LABELS["any"])
    if filters.flagged:
        (leading if filters.flagged == "true" else others).append(_FLAGS[filters.flagged])
    leading += stored.matching(service=filters.service)
    if filters.label not in (None, "any"):
        others.append(_LABELS[filters.label])
    if filters.confident_wrong:
        others += [_LABELS["incorrect"], _FLAGS["false"]]
    for value, condition in (
        (filters.tool, _used),
        (filters.finding, has_finding),
        (filters.tag, has_tag),
        (filters.category, _has_category),
    ):
        others += [condition(value)] if value else []
    return leading, others


def _moment(given: date | None, of_day: time) -> datetime | None:
    if given is None or isinstance(given, datetime):
        return given
    return datetime.combine(given, of_day, UTC)


def _named(connection: Connection, text: str) -> tuple[set[str], Conditions]:
    """Some answers that have this as an id of any kind, and a condition for each kind found."""
    keys = (("id", text), ("trace_id", canonical_trace_id(text)))
    ids = {
        each
        for key, value in keys
        for each in stored.ids_by(connection, key, [value]).get(value, ())
    }
    names: Conditions = [answers.c.id.in_(set(ids))] if ids else []
    for column in answers.c["response_id", "session_id"]:
        query = select(answers.c.id).where(column == text).limit(_MOST_NAMED)
        if found := set(connection.scalars(query)):
            ids |= found
            names.append(column == text if column.name == "session_id" else answers.c.id.in_(found))
    return ids, names


def _used(tool: str) -> ColumnElement[bool]:
    listed = in_any_case(msgspec.json.encode(tool).decode())
    first = answers.c.tool.regexp_match(f"^{in_any_case(tool)}$")
    return or_(first, answers.c.tool_names.regexp_match(listed))


def _has_category(category: str) -> ColumnElement[bool]:
    later = feedback.alias()
    name, later_name = (func.lower(func.coalesce(t.c.reviewer, "")) for t in (feedback, later))
    superseded = exists().where(
        later.c.answer_id == feedback.c.answer_id,
        later.c.given_at > feedback.c.given_at,
        later_name == name,
    )
    return exists().where(
        feedback.c.answer_id == answers.c.id,
        feedback.c.category == category,
        feedback.c.source != SET_ASIDE,
        ~superseded,
    )


def _mentions(pattern: str) -> ColumnElement[bool]:
    text = answer_texts.c
    holds = or_(text.question.regexp_match(pattern), text.reply.regexp_match(pattern))
    # Not EXISTS, for which PostgreSQL may search every text before it looks at the answers.
    return select(holds).where(text.answer_id == answers.c.id).scalar_subquery()
