"""Reads answers."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from sidecar.answers.presenting import present
from sidecar.domain.answer import Answer, Status
from sidecar.domain.evidence import Evidence
from sidecar.domain.feedback import Statement
from sidecar.domain.record import MAX_BATCH
from sidecar.domain.values import canonical_trace_id
from sidecar.pipeline.reviewing import find, history
from sidecar.store import answers
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.cursors import cursor_after, read_cursor
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

Limit = Annotated[int, Query(ge=1, le=MAX_BATCH)]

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
    service: Text | None = None,
    model: Text | None = None,
    status: Status | None = None,
    flagged: bool | None = None,
    label: bool | None = None,
    audit: bool | None = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Response:
    """Answers, newest first. Pass `next` as `cursor` for the following page."""
    conditions = answers.matching(
        trace_id=trace_id and canonical_trace_id(trace_id),
        response_id=response_id,
        service=service,
        model=model,
        status=status,
        flagged=flagged,
        label=label,
        audit=audit,
    )
    with context.database.read() as connection:
        found = answers.newest(connection, conditions, limit + 1, read_cursor(cursor))
    following = cursor_after(found[limit - 1]) if len(found) > limit else None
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


@router.get("/v1/feedback", responses=returns(list[Statement]), tags=["feedback"])
@needs("review")
def get_history(answer_id: Text, context: ContextParameter) -> Response:
    """All feedback on an answer, oldest first."""
    return json_response(history(context, find(context, answer_id).id))
