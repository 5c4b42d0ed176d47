"""The overview: traffic, findings, flags, errors, coverage, and what to fix next."""

from collections import defaultdict
from dataclasses import dataclass, replace

from fastapi import Request, Response

from sidecar.calibration.results import GroupReport
from sidecar.domain.scores import SCORE_NAMES
from sidecar.review import queue
from sidecar.store import overview, snapshots
from sidecar.store.overview import Cell
from sidecar.store.search import Filters, search_by_doubt
from sidecar.web.common import ContextParameter, Text
from sidecar.web.pages import choices
from sidecar.web.pages.advice import advise
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.pages.tracing_notice import tracing_problems
from sidecar.web.pages.traffic import PERIODS, PeriodName, TrafficSummary, chart_of, read_traffic
from sidecar.web.rights import needs

_NEWEST_READ = 200
_MOST_GROUPS = 20
_MOST_DOUBTFUL = 5

router = page_router()


@dataclass(frozen=True)
class _Group:
    service: str
    model: str
    traffic: TrafficSummary
    report: GroupReport | None


@router.get("/")
@needs("review")
def show_overview(
    request: Request,
    context: ContextParameter,
    period: PeriodName = "24h",
    service: Text | None = None,
) -> Response:
    service = service or None
    with context.database.read() as connection:
        traffic = read_traffic(connection, PERIODS[period], service, context.clock())
        newest = overview.newest_assessments(connection, service, _NEWEST_READ)
        doubtful = search_by_doubt(
            connection, Filters(service=service), _MOST_DOUBTFUL, _NEWEST_READ
        )
        reports = [snapshot.report for snapshot in snapshots.summaries(connection)]
    if traffic is None:
        address = context.settings.public_url or str(request.base_url)
        return render(
            request,
            "overview_empty",
            service=service,
            address=address.rstrip("/"),
            tracing_problems=tracing_problems(context, service),
        )
    groups = _groups(traffic, reports)
    waiting = queue.waiting(context, service)
    reports = [group.report for group in groups if group.report]
    return render(
        request,
        "overview",
        tracing_problems=tracing_problems(context, service),
        period=period,
        periods=PERIODS,
        service=service,
        services=choices.services(context),
        traffic=traffic,
        chart=chart_of(traffic),
        groups=groups[:_MOST_GROUPS],
        groups_left_out=len(groups[_MOST_GROUPS:]),
        # Models are not pooled: the headline is of the busiest one that has an estimate.
        headline=next((each for each in reports if each.error_rate.estimate is not None), None),
        advice=advise(traffic, reports, newest, waiting, service),
        doubtful=[each for each in doubtful.answers if each.verdict.flagged],
        newest_read=len(newest),
        scores=SCORE_NAMES,
    )


def _groups(traffic: TrafficSummary, reports: list[GroupReport]) -> list[_Group]:
    """The busiest first."""
    by_key = {(report.service, report.model or ""): report for report in reports}
    cells: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for cell in traffic.cells:
        cells[cell.service, cell.model].append(cell)
    groups = [
        _Group(*key, replace(traffic, cells=own), by_key.get(key)) for key, own in cells.items()
    ]
    return sorted(groups, key=lambda group: (-group.traffic.seen(), group.service, group.model))
