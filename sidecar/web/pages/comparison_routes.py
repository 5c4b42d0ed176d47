"""The page that compares two releases, prompts, models or periods."""

from typing import Annotated

from fastapi import Query, Request, Response

from sidecar.calibration.comparison import wording
from sidecar.calibration.comparison.judging import direction
from sidecar.calibration.comparison.results import ServiceComparison
from sidecar.domain.errors import InvalidInputError, NotFoundError
from sidecar.review.trends import releases
from sidecar.review.trends.comparing import TIME, compare
from sidecar.review.trends.services import newest_time
from sidecar.store.samples import MODEL
from sidecar.web.common import ContextParameter
from sidecar.web.compare_routes import CompareQuery
from sidecar.web.errors import status_of
from sidecar.web.pages import choices
from sidecar.web.pages.links import time_text
from sidecar.web.pages.overview_routes import ranked_services
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

_MOST_KEYS = 6
_MOST_VALUES = 100

router = page_router()


@router.get("/compare")
@needs("review")
def show_comparison(
    request: Request, asked: Annotated[CompareQuery, Query()], context: ContextParameter
) -> Response:
    service = choices.known_service(context, asked.service) or next(
        (each.name for each in ranked_services(request, context, None, [])), None
    )
    if service is None:
        return render(request, "comparison", service=None)
    with context.database.read() as connection:
        end = min(newest_time(connection, service), context.clock())
        seen = releases.seen_values(connection, service, end)
    values: dict[str, list[str]] = {key: [] for key in releases.WATCHED}
    for each in reversed(seen):
        values.setdefault(each.by, []).append(each.name)
    keys = [key for key, names in values.items() if len(names) > 1 and key != TIME][:_MOST_KEYS]
    if "by" not in request.query_params and not (asked.a or asked.b):
        by = next((key for key in keys if key in releases.WATCHED), TIME)
        asked = asked.model_copy(update={"by": by})
    compared, cause, status = None, None, 200
    try:
        compared = compare(context, asked.request(service), seen)
    except (InvalidInputError, NotFoundError) as error:
        # The form stays, so that the mistake can be mended.
        cause, status = str(error), status_of(error) if asked.a or asked.b else 200
    return render(
        request,
        "comparison",
        status,
        service=service,
        services=choices.services(context),
        asked=asked,
        keys=list(dict.fromkeys([*keys, *[asked.by] * (asked.by != TIME), TIME])),
        values=values.get(asked.by, [])[:_MOST_VALUES],
        has_releases=bool(values["release"]),
        compared=compared,
        cause=cause,
        filters=_filters(compared) if compared else None,
        wording=wording,
        direction=direction,
    )


def _filters(compared: ServiceComparison) -> dict[str, str]:
    """Those that find the answers of `b` in the queue and the search."""
    by, b = compared.by, compared.b
    if by == TIME:
        last = b.until.replace(microsecond=999_999)
        own = {"since": time_text(b.since), "until": time_text(last, "microseconds")}
    else:
        own = {"model": b.name} if by == MODEL else {"tag": f"{by}:{b.name}"}
    return {"service": compared.service} | own
