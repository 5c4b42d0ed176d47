"""The overview: which services are in trouble now, how that came about, and what to fix next."""

from dataclasses import dataclass

from fastapi import Request, Response

from sidecar.answers.context import Context
from sidecar.calibration.results import GroupReport
from sidecar.domain.scores import SCORE_NAMES
from sidecar.review import queue
from sidecar.review.trends.periods import PERIODS, PeriodName
from sidecar.review.trends.ranking import RankedService, ranked
from sidecar.store import overview, snapshots
from sidecar.store.search import search_by_doubt
from sidecar.store.search_filters import Filters
from sidecar.web.common import ContextParameter, Text
from sidecar.web.pages import choices
from sidecar.web.pages.advice import advise
from sidecar.web.pages.links import time_text
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.pages.standings import StandingView, standing_view
from sidecar.web.pages.tracing_notice import tracing_problems
from sidecar.web.pages.traffic import TrafficSummary, read_traffic
from sidecar.web.pages.trend_charts import TrendCharts
from sidecar.web.rights import needs

_NEWEST_READ = 100
_MOST_DOUBTFUL = 5
_SERVICES_OPEN = 8  # The rest are folded away, unless they are in trouble.

router = page_router()


@dataclass(frozen=True)
class _ServiceRow:
    service: RankedService
    standing: StandingView
    traffic: TrafficSummary


@router.get("/")
@needs("review")
def show_overview(
    request: Request,
    context: ContextParameter,
    period: PeriodName = "24h",
    service: Text | None = None,
) -> Response:
    now, problems = context.clock(), tracing_problems(context, service)
    if not problems:  # Else its spans may arrive and make no answers.
        choices.known_service(context, service)
    with context.database.read() as connection:
        reports = [snapshot.report for snapshot in snapshots.summaries(connection)]
    reports = [report for report in reports if service in (None, report.service)]
    services = ranked_services(request, context, service, reports)
    if not services:
        address = context.settings.public_url or str(request.base_url)
        return render(
            request,
            "overview_empty",
            service=service,
            address=address.rstrip("/"),
            tracing_problems=problems,
        )
    with context.database.read() as connection:
        times = {each.name: each.newest for each in services}
        traffic = read_traffic(connection, PERIODS[period], times, now)
        newest = overview.newest_assessments(connection, service, _NEWEST_READ)
        doubtful = search_by_doubt(
            connection, Filters(service=service), _MOST_DOUBTFUL, _NEWEST_READ
        )
    parts = traffic.split(lambda cell: cell.service)
    rows = [_ServiceRow(each, standing_view(each, now), parts[each.name]) for each in services]
    in_trouble = sum(each.standing in ("worse", "over target", "silent") for each in services)
    focus = next((row for row in rows if row.traffic.cells), rows[0])
    models = focus.traffic.split(lambda cell: cell.model)
    charts = TrendCharts(focus.traffic, focus.service.trend)
    reports = [report for report in reports if parts[report.service].cells]
    return render(
        request,
        "overview",
        tracing_problems=problems,
        period=period,
        periods=PERIODS,
        since=time_text(traffic.since),
        service=service,
        services=choices.services(context),
        traffic=traffic,
        rows=rows,
        open_rows=max(in_trouble, _SERVICES_OPEN),
        focus=focus,
        charts=charts.all(),
        releases=charts.releases,
        models=sorted(models.items(), key=lambda each: (-each[1].seen(), each[0])),
        reports={r.model or "": r for r in reports if r.service == focus.service.name},
        advice=advise(traffic, reports, newest, queue.waiting(context, service), service),
        doubtful=[each for each in doubtful.answers if each.verdict.flagged],
        newest_read=len(newest),
        scores=SCORE_NAMES,
    )


def ranked_services(
    request: Request, context: Context, service: str | None, reports: list[GroupReport]
) -> list[RankedService]:
    trends = request.app.state.trends.read(service)
    return ranked(trends, reports, context.clock(), context.settings.calibration.window)
