"""A team's own signals, sent after the answer."""

from fastapi import APIRouter, Response

from sidecar.domain.feedback import FeedbackResult, OwnSignals
from sidecar.ingest.evaluations import read_signals
from sidecar.ingest.intake import FeedbackMessage, accept_signals
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.records import batch_of
from sidecar.web.common import Body, ContextParameter, json_response
from sidecar.web.rights import needs
from sidecar.web.schemas import returns, takes

router = APIRouter(tags=["signals"])


@router.post(
    "/v1/signals",
    responses=returns(FeedbackResult | list[FeedbackResult]),
    openapi_extra=takes(OwnSignals | list[OwnSignals]),
)
@needs("feedback")
def give_signals(body: Body, context: ContextParameter) -> Response:
    """Takes your own numbers about an answer, or an array of such objects."""
    value = parse_json(body)
    many = isinstance(value, list)
    if not many:
        read_signals(value)
    results = accept_signals(context, FeedbackMessage(batch_of(value), context.clock()))
    return json_response(results if many else results[0])
