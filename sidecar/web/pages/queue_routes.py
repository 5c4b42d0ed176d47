"""The queue, the answer page, and what their keys do."""

import re
import secrets
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Query, Request, Response
from msgspec import Struct
from starlette.convertors import PathConvertor, register_url_convertor

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import Identifier
from sidecar.evidence import jobs
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.records import read_feedback
from sidecar.review import queue
from sidecar.review.queue import ReviewerQueue
from sidecar.store import overview
from sidecar.web.common import Body, ContextParameter, Text, json_response
from sidecar.web.pages import links
from sidecar.web.pages.answer_view import view_of
from sidecar.web.pages.choices import services
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

_DESK_COOKIE = "sidecar_desk"


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # An id may hold a line break.


register_url_convertor("text", _AnyText())

router = page_router()


class _Target(Struct):
    answer_id: Identifier | None = None


async def _desk(
    request: Request, context: ContextParameter, service: Text | None = None
) -> ReviewerQueue:
    holder = request.cookies.get(_DESK_COOKIE, "")
    if not re.fullmatch("[0-9a-f]{32}", holder):
        holder = secrets.token_hex(16)
    return ReviewerQueue(context, holder, service or None)


DeskParameter = Annotated[ReviewerQueue, Depends(_desk)]


@router.get("/queue")
@needs("review")
def show_queue(request: Request, desk: DeskParameter) -> Response:
    if scored := desk.deal():
        return _answer_page(request, desk, scored, dealt=True)
    with desk.context.database.read() as connection:
        has_answers = overview.newest_time(connection, desk.service) is not None
    return _desk_page(request, desk, "queue_empty", skipped=desk.skipped(), has_answers=has_answers)


@router.get("/answers/{answer_id:text}")
@needs("review")
def answer(
    request: Request,
    desk: DeskParameter,
    answer_id: Text,
    dots: Annotated[Text, Query(alias="id")] = "",
) -> Response:
    scored = queue.find(desk.context, answer_id or dots)
    return _answer_page(request, desk, scored, dealt=False)


@router.post("/queue/label")
@needs("review")
def label(body: Body, context: ContextParameter) -> Response:
    """Posting `undo` back here restores what the reviewer had said before."""
    return json_response({"undo": queue.label(context, read_feedback(parse_json(body)))})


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
    desk.unskip(_target(body))
    return json_response({})


def _target(body: bytes) -> str | None:
    try:
        return msgspec.convert(parse_json(body), _Target).answer_id
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid request: {error}") from None


def _stored_id(desk: ReviewerQueue, body: bytes) -> str:
    return queue.find(desk.context, _target(body) or "").id


def _answer_page(
    request: Request, desk: ReviewerQueue, scored: StoredAnswer, dealt: bool
) -> Response:
    settings = desk.context.settings
    return _desk_page(
        request,
        desk,
        "answer",
        scored=scored,
        view=view_of(scored, settings.flag.thresholds),
        dealt=dealt,
        history=queue.history(desk.context, scored.id),
        trace_url=links.trace(settings.review.trace_url, scored),
        obstacle=jobs.refusal(scored, settings),
        lease_ms=int(settings.review.lease.total_seconds() * 1000),
    )


def _desk_page(request: Request, desk: ReviewerQueue, template: str, **values: Any) -> Response:
    page = render(
        request,
        template,
        service=desk.service,
        services=services(desk.context),
        waiting=queue.waiting(desk.context, desk.service),
        **values,
    )
    page.set_cookie(_DESK_COOKIE, desk.holder, httponly=True, samesite="lax")
    return page
