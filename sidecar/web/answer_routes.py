"""Reads answers."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from sidecar.answers.presenting import present
from sidecar.domain.answer import Answer, Status
from sidecar.domain.evidence import Evidence
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.record import MAX_BATCH
from sidecar.review.queue import find, history
from sidecar.store import answers, filters
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.cursors import cursor_after, doubt_cursor_after, read_cursor, read_doubt_cursor
from sidecar.web.parameters import Since, Until
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

Limit = Annotated[int, Query(ge=1, le=MAX_BATCH)]
Several = Annotated[list[Text] | None, Query(max_length=20)]

router = APIRouter(tags=["answers"])


class AnswerPage(Struct):
    answers: list[Answer]
    next: str | None


@router.get("/v1/answers", responses=returns(AnswerPage))
@needs("review")
def list_answers(
    context: ContextParameter,
    trace_id: Text | None = None,
    response_id: Text | None = None,
    session_id: Text | None = None,
    service: Text | None = None,
    model: Text | None = None,
    status: Status | None = None,
    flagged: bool | None = None,
    label: bool | None = None,
    audit: bool | None = None,
    since: Since | None = None,
    until: Until | None = None,
    tag: Several = None,
    finding: Several = None,
    order: Literal["time", "doubt"] = "time",
    limit: Limit = 100,
    cursor: str | None = None,
) -> Response:
    """Answers, the newest or the most doubtful first. Pass `next` as `cursor` for the next page.

    `since` and `until` take a day or a time, in UTC unless it has a zone, and both ends count.
    `tag` is KEY:VALUE and `finding` is a code. Each may be repeated, and all must then hold.
    """
    conditions = answers.matching(
        trace_id=trace_id and canonical_trace_id(trace_id),
        response_id=response_id,
        session_id=session_id,
        service=service,
        model=model,
        status=status,
        flagged=flagged,
        label=label,
        audit=audit,
    )
    conditions += filters.between(since, until)
    conditions += [*map(filters.has_tag, tag or ()), *map(filters.has_finding, finding or ())]
    with context.database.read() as connection:
        if order == "time":
            found = answers.newest(connection, conditions, limit + 1, read_cursor(cursor))
        else:
            before = read_doubt_cursor(cursor)
            found = filters.most_doubtful(connection, conditions, limit + 1, before)
    after = cursor_after if order == "time" else doubt_cursor_after
    following = after(found[limit - 1]) if len(found) > limit else None
    return json_response(AnswerPage([present(scored) for scored in found[:limit]], following))


@router.get("/v1/answers/{answer_id:path}", responses=returns(Answer))
@needs("review")
def get_answer(answer_id: Text, context: ContextParameter) -> Response:
    """One answer."""
    return json_response(present(find(context, answer_id)))


@router.get("/v1/evidence/{answer_id:path}", responses=returns(Evidence))
@needs("review")
def get_evidence(answer_id: Text, context: ContextParameter) -> Response:
    """The samples and votes behind an answer's scores."""
    return json_response(find(context, answer_id).evidence)


@router.get("/v1/feedback", responses=returns(list[FeedbackEvent]), tags=["feedback"])
@needs("review")
def get_history(answer_id: Text, context: ContextParameter) -> Response:
    """All feedback on an answer, oldest first."""
    return json_response(history(context, find(context, answer_id).id))
