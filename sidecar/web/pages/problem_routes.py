"""What goes wrong most in one service."""

from fastapi import Request, Response

from sidecar.review.trends.periods import PERIODS, PeriodName
from sidecar.review.trends.problems import problems_of
from sidecar.web.common import ContextParameter, Text
from sidecar.web.pages import choices
from sidecar.web.pages.links import time_text
from sidecar.web.pages.overview_routes import ranked_services
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

router = page_router()


@router.get("/problems")
@needs("review")
def show_problems(
    request: Request,
    context: ContextParameter,
    period: PeriodName = "24h",
    service: Text | None = None,
) -> Response:
    service = choices.known_service(context, service) or next(
        (each.name for each in ranked_services(request, context, None, [])), None
    )
    problems = problems_of(context, service, PERIODS[period]) if service else None
    return render(
        request,
        "problems",
        period=period,
        periods=PERIODS,
        service=service,
        services=choices.services(context),
        problems=problems,
        since=problems and time_text(problems.since),
    )
