"""Decides which answers are worth model calls, and says why the others get none."""

from datetime import datetime

from msgspec.structs import replace

from sidecar.answers import methods
from sidecar.answers.settling import skipped
from sidecar.calibration import Fitted
from sidecar.config.resample import BackendSettings, ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.job import Cause, Job
from sidecar.providers.needs import Route, find_route
from sidecar.uncertainty import needs_judge

_TOO_OLD = "it arrived too long after it was given to be resampled ([resample] max_age)"
NOT_NEEDED = (
    "resampling was not needed to decide the flag; it can be requested on the answer's "
    "page, or with POST /v1/answers/{id}/resample"
)
_QUEUED = "its resampling job has not ended yet"

# Jobs of the other causes rank by the chance that they change the flag, from 0 to 1.
_PRIORITY: dict[Cause, float] = {"grouping": 2, "audit": 3, "requested": 4}


def plan(
    scored: StoredAnswer, settings: Settings, fitted: Fitted | None, now: datetime
) -> Job | str | None:
    """The job that a freshly scored answer deserves, or why it gets none.

    None means that a job would have nothing to add.
    """
    if chances := methods.wanted(scored, settings, fitted):
        job = job_for(scored, _cause(scored, settings), max(chances.values()), settings, now)
    elif _needs_grouping(scored, settings):
        job = job_for(scored, "grouping", 1.0, settings, now)
    else:
        return _why_not(scored, settings)
    age = now - scored.time - scored.turn.time_slack
    return _TOO_OLD if age > settings.resample.max_age else job


def job_for(
    scored: StoredAnswer, cause: Cause, chance: float, settings: Settings, now: datetime
) -> Job:
    route = find_route(scored.turn, settings.backends)
    return Job(
        answer_id=scored.id,
        revision=scored.revision,
        cause=cause,
        priority=_PRIORITY.get(cause, chance),
        created_at=now,
        deadline=now + settings.resample.deadline,
        lane=lane_of(route.backend) if isinstance(route, Route) else "",
    )


def lane_of(backend: ModelSettings) -> str:
    """Named by its patterns, since replicas may reach one server at different addresses."""
    patterns = backend.models if isinstance(backend, BackendSettings) else ()
    return ",".join(patterns) if backend.is_server else ""


def awaiting(scored: StoredAnswer, job: Job, settings: Settings) -> StoredAnswer:
    """The answer as it is stored while its job is queued or runs."""
    explained = scored if job.cause == "grouping" else skipped(scored, _QUEUED, settings)
    return replace(explained, status="resampling", settle_by=job.deadline)


def without_job(scored: StoredAnswer, why: str | None, settings: Settings) -> StoredAnswer:
    """With the reasons for what a job would have given. `why` is what `plan` said."""
    scored = skipped(scored, why, settings) if why else scored
    # What stands in the way of a replay need not stop the judge.
    return scored if why == _TOO_OLD else methods.explained(scored, NOT_NEEDED, settings)


def _cause(scored: StoredAnswer, settings: Settings) -> Cause:
    if scored.audit:
        return "audit"
    if settings.resample.when == "always":
        return "always"
    return "missing" if methods.lacks_scores(scored) else "near"


def _why_not(scored: StoredAnswer, settings: Settings) -> str | None:
    if reason := methods.obstacle("samples", scored.turn, settings):
        return reason
    drawable = {"samples", "votes"}.intersection(
        methods.possible(scored.turn, scored.evidence, settings)
    )
    return NOT_NEEDED if drawable else None


def _needs_grouping(scored: StoredAnswer, settings: Settings) -> bool:
    if not scored.evidence.samples or settings.resample.judge == "rules":
        return False
    return needs_judge(scored.turn, scored.evidence, settings.tools)
