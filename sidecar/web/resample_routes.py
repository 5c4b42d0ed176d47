"""Asks for an answer to be resampled."""

from fastapi import APIRouter, Response

from sidecar.answers.presenting import present
from sidecar.domain.answer import Answer
from sidecar.evidence import jobs
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

router = APIRouter(tags=["answers"])


@router.post(
    "/v1/answers/{answer_id:path}/resample",
    status_code=202,
    responses={202: returns(Answer)[200], 409: {"description": "It cannot be resampled."}},
)
@needs("review")
def resample(answer_id: Text, context: ContextParameter) -> Response:
    """Queue a full resampling. The answer's status is `resampling` until it is done."""
    with context.transaction() as tx:
        scored = jobs.request(tx, answer_id)
    return json_response(present(scored), 202)
