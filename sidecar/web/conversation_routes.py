"""Reads a whole conversation."""

from fastapi import APIRouter, Response
from msgspec import Struct

from sidecar.answers.presenting import present
from sidecar.domain.answer import Answer
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.record import MAX_BATCH
from sidecar.review.conversations import read_session
from sidecar.web.answer_routes import Limit
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.cursors import cursor_after, read_cursor
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

router = APIRouter(tags=["answers"])


class ConversationPage(Struct):
    """`correct` is the verdict on the whole of it, and `feedback` the history behind that."""

    session_id: str
    service: str | None
    answers: list[Answer]
    correct: bool | None
    feedback: list[FeedbackEvent]
    next: str | None


@router.get("/v1/conversations/{session_id:path}", responses=returns(ConversationPage))
@needs("review")
def get_conversation(
    session_id: Text,
    context: ContextParameter,
    service: Text | None = None,
    limit: Limit = MAX_BATCH,
    cursor: str | None = None,
) -> Response:
    """A session's answers, oldest first. Pass `next` as `cursor` for the next page.

    Where several services have the session and none is named, `service` and `correct` are null.
    """
    found = read_session(context, session_id, service, limit, read_cursor(cursor))
    following = cursor_after(found.answers[-1]) if found.has_more and found.answers else None
    shown = list(map(present, found.answers))
    return json_response(
        ConversationPage(session_id, found.service, shown, found.verdict, found.feedback, following)
    )
