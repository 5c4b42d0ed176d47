"""Exports labelled answers."""

from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict

from sidecar.review import exporting
from sidecar.store.search_filters import Filters
from sidecar.web.common import ContextParameter
from sidecar.web.pages.rendering import render
from sidecar.web.rights import needs

_FORMATS = {
    "jsonl": (exporting.as_json_lines, "application/x-ndjson"),
    "csv": (exporting.as_csv, "text/csv"),
}

router = APIRouter(tags=["answers"])


class Export(Filters):
    # A misspelt filter would silently export everything.
    model_config = ConfigDict(extra="forbid")

    format: Literal["jsonl", "csv"] = "jsonl"


@router.get(
    "/v1/export",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for _, media_type in _FORMATS.values()}}},
)
@needs("review")
def export(
    request: Request, wanted: Annotated[Export, Query()], context: ContextParameter
) -> Response:
    """Every labelled answer that passes the filters, newest first."""
    write, media_type = _FORMATS[wanted.format]
    batches = exporting.labelled(context.database, wanted)
    # Read before the status is sent, so that an outage or a bad search is not a short file.
    first = next(batches, [])
    if not first and "text/html" in request.headers.get("accept", ""):
        return render(request, "export_empty", 404, service=wanted.service)
    name = "confident-but-wrong" if wanted.confident_wrong else "labelled-answers"
    headers = {
        "Content-Disposition": f'attachment; filename="{name}.{wanted.format}"',
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    if not first:  # A nightly job goes on with its empty file, and can tell why it is empty.
        headers["Sidecar-Notice"] = "no labelled answer passes these filters"
    return StreamingResponse(write(chain([first], batches)), 200, headers, media_type)
