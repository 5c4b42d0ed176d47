"""Records: stored and scored, or only scored."""

from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from sidecar.answers.presenting import present
from sidecar.domain.answer import Answer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import Record, batch_of, read_record
from sidecar.domain.values import clean, load_json
from sidecar.pipeline.context import Context
from sidecar.pipeline.records import store_records
from sidecar.store import answers
from sidecar.web.common import Body, ContextParameter, context_of, json_response, read_body
from sidecar.web.rights import needs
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
    """Scores a record, or an array, from what it carries. Stores nothing and calls no model."""
    context, body = await context_of(request), await read_body(request)
    if len(body) <= _INLINE_BYTES:
        return _score(context, body)
    return await run_in_threadpool(_score, context, body)


@router.post("/v1/answers", **_SHAPES)
@needs("ingest")
def store(body: Body, context: ContextParameter) -> Response:
    """Stores and scores a record, or an array. If one is refused, none is stored."""
    records, many = _read(body)
    ids = []
    with context.work() as work:
        for result in store_records(work, records):
            if not isinstance(result, str):
                raise result
            ids.append(result)
        stored = {scored.id: present(scored) for scored in answers.lock(work.connection, set(ids))}
    return json_response([stored[answer_id] for answer_id in ids] if many else stored[ids[0]])


def _score(context: Context, body: bytes) -> Response:
    records, many = _read(body)
    now = context.clock()
    scored = [present(context.scorer.score_record(record, now)) for record in records]
    return json_response(scored if many else scored[0])


def _read(body: bytes) -> tuple[list[Record], bool]:
    value = load_json(body)
    many = isinstance(value, list)
    records = []
    for index, item in enumerate(batch_of(value)):
        try:
            records.append(read_record(clean(item)))
        except InvalidInputError as error:
            raise type(error)(f"item {index}: {error}" if many else str(error)) from None
    return records, many
