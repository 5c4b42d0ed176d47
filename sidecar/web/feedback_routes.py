"""Takes labels."""

from fastapi import APIRouter, Response

from sidecar.domain.feedback import Feedback, FeedbackResult
from sidecar.domain.record import batch_of
from sidecar.domain.values import parse_json
from sidecar.pipeline.evaluations import read_any_feedback
from sidecar.pipeline.intake import FeedbackMessage, accept_feedback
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
