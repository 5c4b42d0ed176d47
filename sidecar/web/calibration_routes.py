"""What labels say about the scores."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from sidecar.calibration import results
from sidecar.domain.errors import InvalidInputError
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

router = APIRouter()


@router.get("/v1/calibration", responses=returns(results.Calibration))
@needs("review")
def get_calibration(
    context: ContextParameter,
    service: Text | None = None,
    model: Text | None = None,
    class_name: Annotated[Text | None, Query(alias="class")] = None,
    score: Text | None = None,
    method: Text | None = None,
    at: Annotated[float | None, Query(allow_inf_nan=False)] = None,
) -> Response:
    """How well a score tells wrong answers from right ones; by default, the best score.

    `class` is a tool or a predicted class. `at` adds the two tail probabilities at that value.
    """
    query = results.Query(
        service=service or None,
        model=model or None,
        class_name=class_name or None,
        score=score or None,
        method=method or None,
        at=at,
    )
    return json_response(context.reports.calibration(query))


@router.get("/v1/report", responses=returns(results.Report))
@needs("review")
def get_report(
    context: ContextParameter,
    service: Text | None = None,
    model: Text | None = None,
    compare: Annotated[list[Text] | None, Query()] = None,
) -> Response:
    """Every figure of every score, for each service and model. `compare` is given twice."""
    if compare and (len(compare) != 2 or compare[0] == compare[1] or model):
        raise InvalidInputError("compare takes two different models, and no `model` beside them")
    models = (compare[0], compare[1]) if compare else None
    return json_response(context.reports.report(service or None, model or None, models))
