"""Erases traces, sessions, users and answers."""

from fastapi import APIRouter, Response

from sidecar.domain.erasure import Erased, ErasureRequest
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.records import read_erasure
from sidecar.privacy.erasing import erase
from sidecar.web.common import Body, ContextParameter, json_response
from sidecar.web.rights import needs
from sidecar.web.schemas import returns, takes

router = APIRouter(tags=["privacy"])


@router.post("/v1/erasures", responses=returns(Erased), openapi_extra=takes(ErasureRequest))
@needs("admin")
def erase_ids(body: Body, context: ContextParameter) -> Response:
    """Erases for good, and refuses these ids from now on. After an error, send it again.

    With `dry_run` it only counts what it would remove.
    """
    return json_response(erase(context, read_erasure(parse_json(body))))
