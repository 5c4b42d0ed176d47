"""Whether the scores predict errors, for one service and model."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from fastapi import Query, Request, Response

from sidecar.answers.context import Context
from sidecar.calibration import results, wording
from sidecar.calibration.features import DOUBT, RISK, is_own
from sidecar.calibration.results import GroupReport, ScoreFigures
from sidecar.domain.answer import Group
from sidecar.domain.errors import NotFoundError
from sidecar.review.trends.services import unknown
from sidecar.signals.registry import SIGNALS
from sidecar.store import groups, snapshots
from sidecar.web.common import ContextParameter, Text
from sidecar.web.pages import choices
from sidecar.web.pages.calibration_charts import charts_of
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.pages.threshold_view import number, threshold_view
from sidecar.web.rights import needs

# With this many labels the page leaves a refit to the worker; one label changes little by then.
_SLOW_TO_FIT = 1000

router = page_router()


@router.get("/calibration")
@needs("review")
def calibration(
    request: Request,
    context: ContextParameter,
    service: Text | None = None,
    model: Text | None = None,
    score: Text | None = None,
    method: Text | None = None,
    class_name: Annotated[Text | None, Query(alias="class")] = None,
    rate: Annotated[float | None, Query(gt=0, le=1)] = None,
) -> Response:
    service = choices.known_service(context, service)
    # An address cannot name the unknown model, so it stands first among its service's.
    groups = choices.groups(context, service, model or "") if service else []
    groups = groups or choices.groups(context, service, model)
    if model and not groups:
        models = {name for _, name in choices.groups(context, service) if name}
        raise NotFoundError(unknown("model", model, sorted(models)))
    report, behind_since = _report(context, groups[0]) if groups else (None, None)
    if report is None:
        return render(request, "calibration_empty", groups=choices.groups(context), group=None)
    figures, fallback = _chosen(report.scores, score, method), None
    if figures and class_name:
        query = results.Query(
            service=report.service,
            model=report.model or "",
            class_name=class_name,
            score=figures.score,
            method=figures.method,
        )
        figures = of_class = context.reports.calibration(query)
        fallback = of_class.fallback
    rules = context.settings.flag.of(report.service)
    threshold = figures and threshold_view(report.service, figures, rules, report.threshold, rate)
    return render(
        request,
        "calibration",
        groups=choices.groups(context),
        group=groups[0],
        report=report,
        behind_since=behind_since,
        figures=figures,
        charts=charts_of(figures) if figures else [],
        class_name=class_name or None,
        fallback=fallback,
        of_class=bool(figures and class_name and not fallback),
        threshold=threshold,
        number=number,
        wording=wording,
        is_own=is_own,
    )


def _report(context: Context, group: Group) -> tuple[GroupReport | None, datetime | None]:
    """The figures, and when they were fitted if labels have come since."""
    with context.database.read() as connection:
        snapshot = snapshots.report_of(connection, group)
        version = groups.label_version(connection, group)
    if snapshot and snapshot.label_version == version:
        return snapshot.report, None
    if snapshot and snapshot.report.n_correct + snapshot.report.n_incorrect >= _SLOW_TO_FIT:
        return snapshot.report, snapshot.fitted_at
    return next(iter(context.reports.report(*group).groups), None), None


def _chosen(
    scores: Sequence[ScoreFigures], score: str | None, method: str | None
) -> ScoreFigures | None:
    """The one asked for, or else the one most surely shown to predict errors."""
    asked = [each for each in scores if each.score == score and method in (None, each.method)]
    if asked:
        return asked[0]
    if score is not None:
        raise NotFoundError(_why_missing(scores, score, method))
    return max(
        scores,
        key=lambda each: (
            each.auroc_interval or (0, 0),
            each.n_correct + each.n_incorrect,
            each.score == DOUBT,
        ),
        default=None,
    )


def _why_missing(scores: Sequence[ScoreFigures], score: str, method: str | None) -> str:
    if methods := [each.method or "" for each in scores if each.score == score]:
        return unknown(f"method of {score} called", method or "", methods)
    if score in (*SIGNALS, DOUBT, RISK):
        lack = "it takes more labels" if score == RISK else "an answer's page says why"
        return f"no recent answer of this service and model has {score}; {lack}"
    return unknown("score", score, list(dict.fromkeys(each.score for each in scores)))
