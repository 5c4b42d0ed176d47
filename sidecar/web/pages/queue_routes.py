"""The queue, the page of an answer in its conversation, and what their keys do."""

import re
import secrets
from datetime import timedelta
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, Query, Request, Response
from fastapi.responses import RedirectResponse
from msgspec import Struct
from starlette.convertors import PathConvertor, register_url_convertor

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import Identifier
from sidecar.evidence import jobs
from sidecar.parsing.json_values import parse_json
from sidecar.review import conversations, queue, voting
from sidecar.review.queue import ReviewerQueue
from sidecar.store import overview
from sidecar.store.search_filters import Filters
from sidecar.web.common import Body, ContextParameter, Text, json_response
from sidecar.web.pages import choices, links
from sidecar.web.pages.conversation.answer_view import view_of
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

T = TypeVar("T")

# Tells one browser from another until its reviewer signs out.
DESK_COOKIE = "sidecar_desk"
_DESK_LASTS = timedelta(days=365)


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # An id may hold a line break.


register_url_convertor("text", _AnyText())

router = page_router()


class _Target(Struct):
    answer_id: Identifier | None = None


class _Undo(Struct):
    answer_id: Identifier
    action: Identifier
    confirmed: bool = True


async def _holder(request: Request) -> str:
    holder = request.cookies.get(DESK_COOKIE, "")
    return holder if re.fullmatch("[0-9a-f]{32}", holder) else secrets.token_hex(16)


async def _desk(
    context: ContextParameter,
    holder: Annotated[str, Depends(_holder)],
    filters: Annotated[Filters, Query()],
) -> ReviewerQueue:
    return ReviewerQueue(context, holder, queue.without_label_filters(filters))


DeskParameter = Annotated[ReviewerQueue, Depends(_desk)]


@router.get("/queue")
@needs("review")
def show_queue(request: Request, desk: DeskParameter) -> Response:
    if scored := desk.deal():
        return _answer_page(request, desk, scored, dealt=True)
    choices.known_service(desk.context, desk.service)
    with desk.context.database.read() as connection:
        has_answers = overview.newest_time(connection, desk.service) is not None
    return _desk_page(request, desk, "queue_empty", skipped=desk.skipped(), has_answers=has_answers)


@router.get("/answers/{answer_id:text}")
@needs("review")
def answer(request: Request, desk: DeskParameter, answer_id: Text) -> Response:
    dots = request.query_params.get("id") in (".", "..") and request.query_params["id"]
    scored = queue.find(desk.context, answer_id or dots or "")
    return _answer_page(request, desk, scored, dealt=False)


@router.get("/conversations/{session_id:text}")
@needs("review")
def conversation(
    context: ContextParameter, session_id: Text, service: Text | None = None
) -> Response:
    answer_id = conversations.most_doubtful_id(context, session_id, service)
    return RedirectResponse(links.answer(answer_id, service=service), 303)


@router.post("/queue/label")
@needs("review")
def label(body: Body, desk: DeskParameter) -> Response:
    """Posting `undo` to the next route restores what the reviewer had said before."""
    given = _read(body, voting.PageLabel)
    voting.label(desk.context, desk.holder, given)
    return json_response({"undo": _Undo(given.answer_id, given.action)})


@router.post("/queue/undo")
@needs("review")
def undo(body: Body, context: ContextParameter) -> Response:
    asked = _read(body, _Undo)
    outcome = voting.undo(context, asked.answer_id, asked.action, asked.confirmed)
    return json_response({"outcome": outcome})


@router.post("/queue/hold")
@needs("review")
def hold(body: Body, desk: DeskParameter) -> Response:
    return json_response({"held": desk.hold(_stored_id(desk, body))})


@router.post("/queue/skip")
@needs("review")
def skip(body: Body, desk: DeskParameter) -> Response:
    desk.skip(_stored_id(desk, body))
    return json_response({})


@router.post("/queue/unskip")
@needs("review")
def unskip(body: Body, desk: DeskParameter) -> Response:
    desk.unskip(_read(body, _Target).answer_id)
    return json_response({})


def _read(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.convert(parse_json(body), shape)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid request: {error}") from None


def _stored_id(desk: ReviewerQueue, body: bytes) -> str:
    return queue.find(desk.context, _read(body, _Target).answer_id or "").id


def _answer_page(
    request: Request, desk: ReviewerQueue, scored: StoredAnswer, dealt: bool
) -> Response:
    context, settings = desk.context, desk.context.settings
    around, history = conversations.surroundings(context, scored), queue.history(context, scored.id)
    return _desk_page(
        request,
        desk,
        "answer",
        scored=scored,
        view=view_of(scored, around, history, settings.flag.of(scored.turn.service).thresholds),
        dealt=dealt,
        trace_url=links.trace(settings.review.trace_url, scored),
        can_resample=jobs.refusal(scored, settings) is None,
        lease_ms=int(settings.review.lease.total_seconds() * 1000),
    )


def _desk_page(request: Request, desk: ReviewerQueue, template: str, **values: Any) -> Response:
    page = render(
        request,
        template,
        filters=desk.filters.parameters(),
        services=choices.services(desk.context),
        matches=desk.matches,
        waiting=None if desk.matches else queue.waiting(desk.context, desk.service),
        unnamed=voting.unnamed_reviewer(desk.holder),
        categories=desk.context.settings.review.categories,
        **values,
    )
    # Setting it on every page would let one that was slow to load undo a sign-out.
    if request.cookies.get(DESK_COOKIE) != desk.holder:
        lasts, secure = int(_DESK_LASTS.total_seconds()), request.url.scheme == "https"
        page.set_cookie(DESK_COOKIE, desk.holder, lasts, secure=secure, httponly=True)
    return page
