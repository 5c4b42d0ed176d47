"""Records: stored and scored, or only scored."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from sidecar.answers.context import Context
from sidecar.answers.conversations.sessions import holds_earlier_calls
from sidecar.answers.presenting import present
from sidecar.answers.previewing import needs_database, preview
from sidecar.domain.answer import Answer, StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import Record
from sidecar.ingest.records import store_records
from sidecar.parsing.json_values import clean, load_json
from sidecar.parsing.records import batch_of
from sidecar.signals import Run
from sidecar.store import answers
from sidecar.traces import checked_record
from sidecar.web.common import Body, ContextParameter, context_of, json_response, read_body
from sidecar.web.rights import GRANTED, needs
from sidecar.web.schemas import returns, takes

# Scoring a body this small is quicker than handing it to a thread.
_INLINE_BYTES = 16_384

_SHAPES: dict[str, Any] = {
    "responses": returns(Answer | list[Answer]),
    "openapi_extra": takes(Record | list[Record]),
}

router = APIRouter(tags=["ingest"])


@router.post("/v1/score", **_SHAPES)
@needs("ingest")
async def score(request: Request) -> Response:
    """Scores a record, or an array, against the stored past. Stores nothing and calls no model."""
    context, body = await context_of(request), await read_body(request)
    shown = partial(_shown, request)
    if len(body) > _INLINE_BYTES:
        return await run_in_threadpool(lambda: _score(context, shown, *_drafts(context, body)))
    drafts, many = _drafts(context, body)
    if len(drafts) > 1 or needs_database(context.history, drafts):
        return await run_in_threadpool(_score, context, shown, drafts, many)
    return _score(context, shown, drafts, many)


@router.post("/v1/answers", **_SHAPES)
@needs("ingest")
def store(request: Request, body: Body, context: ContextParameter) -> Response:
    """Stores and scores a record, or an array. If one is refused, none is stored."""
    records, many = _read(body)
    ids = []
    with context.transaction() as tx:
        for result in store_records(tx, records):
            if not isinstance(result, str):
                raise result
            ids.append(result)
        locked = answers.lock(tx.connection, set(ids))
    stored = {scored.id: _shown(request, scored) for scored in locked}
    return json_response([stored[answer_id] for answer_id in ids] if many else stored[ids[0]])


def _drafts(context: Context, body: bytes) -> tuple[list[StoredAnswer], bool]:
    records, many = _read(body)
    now = context.clock()
    return [context.scorer.draft_record(record, now) for record in records], many


def _score(
    context: Context,
    shown: Callable[[StoredAnswer], Answer],
    drafts: list[StoredAnswer],
    many: bool,
) -> Response:
    measured = preview(context.history, context.database, drafts)
    scored = [shown(context.scorer.judged(each)) for each in measured]
    return json_response(scored if many else scored[0])


def _shown(request: Request, scored: StoredAnswer) -> Answer:
    """A token that may not read answers gets no words of other stored turns, by any session id."""
    turn, assessment = scored.turn, scored.assessment
    if "review" in request.scope[GRANTED] or not any(e.turns_ago for e in assessment.findings):
        return present(scored)
    sent = not turn.session_id or holds_earlier_calls(Run(turn))
    findings = tuple(
        each
        if each.turns_ago == 0 or (each.turns_ago > 0 and sent)
        else replace(each, quote=None, detail=None)
        for each in assessment.findings
    )
    return present(replace(scored, assessment=replace(assessment, findings=findings)))


def _read(body: bytes) -> tuple[list[Record], bool]:
    value = load_json(body)
    many = isinstance(value, list)
    records = []
    for index, item in enumerate(batch_of(value)):
        try:
            records.append(checked_record(clean(item)))
        except InvalidInputError as error:
            raise type(error)(f"item {index}: {error}" if many else str(error)) from None
    return records, many
