"""Takes labels."""

import msgspec
from fastapi import APIRouter, Response

from sidecar.domain.feedback import Feedback, FeedbackResult
from sidecar.ingest.evaluations import read_any_feedback
from sidecar.ingest.intake import FeedbackMessage, accept_feedback
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.records import batch_of
from sidecar.review.label_files.applying import store_rows
from sidecar.review.label_files.rows import LabelRow, RowResult
from sidecar.web.common import Body, ContextParameter, json_response
from sidecar.web.rights import needs
from sidecar.web.schemas import returns, takes

router = APIRouter(tags=["feedback"])


@router.post(
    "/v1/feedback",
    responses=returns(FeedbackResult | list[FeedbackResult]),
    openapi_extra=takes(Feedback | list[Feedback]),
)
@needs("feedback")
def give_feedback(body: Body, context: ContextParameter) -> Response:
    """Takes a label or an array of them; also Langfuse scores, as labels or as signals."""
    value = parse_json(body)
    many = isinstance(value, list)
    if not many:
        # A malformed item of an array is rejected by itself; a malformed body is a bad request.
        read_any_feedback(value, context.settings.feedback.evaluation_names)
    [results] = accept_feedback(context, [FeedbackMessage(batch_of(value), context.clock())], "api")
    return json_response(results if many else results[0])


@router.post(
    "/v1/feedback/rows", responses=returns(list[RowResult]), openapi_extra=takes(list[LabelRow])
)
@needs("feedback")
def give_rows(body: Body, context: ContextParameter) -> Response:
    """Takes the rows of a file, as `sidecar feedback --file` sends them."""
    read = [_read_row(item) for item in batch_of(parse_json(body))]
    with context.transaction() as tx:
        stored = iter(store_rows(tx, [each for each in read if isinstance(each, LabelRow)]))
    return json_response([next(stored) if isinstance(each, LabelRow) else each for each in read])


def _read_row(item: object) -> LabelRow | RowResult:
    try:
        return msgspec.convert(item, LabelRow)
    except msgspec.ValidationError as error:
        return RowResult("rejected", reason=f"not a valid row: {error}")
