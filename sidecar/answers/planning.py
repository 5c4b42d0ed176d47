"""Decides which answers are worth model calls, and says why the others get none."""

from datetime import datetime

from msgspec.structs import replace

from sidecar.answers.settling import skipped
from sidecar.calibration import Fitted, near_decision
from sidecar.config.resample import BackendSettings
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import Evidence
from sidecar.domain.job import Cause, Job
from sidecar.domain.turn import Turn
from sidecar.providers.needs import (
    Route,
    find_replay,
    find_route,
    replays_outcomes,
    wants_branches,
    wants_samples,
    wants_votes,
)
from sidecar.uncertainty import needs_judge

RESAMPLING_OFF = 'resampling is off (an operator can set [resample] when = "needed")'
_TOO_OLD = "it arrived too long after it was given to be resampled ([resample] max_age)"
_NOT_NEEDED = (
    "resampling was not needed to decide the flag; it can be requested on the answer's "
    "page, or with POST /v1/answers/{id}/resample"
)
_QUEUED = "its resampling job has not ended yet"

# Jobs of the other causes rank by the chance that they change the flag, from 0 to 1.
_PRIORITY: dict[Cause, float] = {"grouping": 2, "audit": 3, "requested": 4}
_UNMEASURED_CHANCE = 0.5


def plan(
    scored: StoredAnswer, settings: Settings, fitted: Fitted | None, now: datetime
) -> Job | str | None:
    """The job that a freshly scored answer deserves, or why it gets none.

    None means that a job would have nothing to add.
    """
    choice = replay_obstacle(scored, settings) or _choose(scored, settings, fitted)
    if isinstance(choice, tuple):
        job = job_for(scored, choice[0], choice[1], settings, now)
    elif _needs_grouping(scored, settings):
        job = job_for(scored, "grouping", 1.0, settings, now)
    else:
        return choice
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


def lane_of(backend: BackendSettings) -> str:
    """Named by its patterns, since replicas may reach one server at different addresses."""
    return ",".join(backend.models) if backend.is_server else ""


def awaiting(scored: StoredAnswer, job: Job, settings: Settings) -> StoredAnswer:
    """The answer as it is stored while its job is queued or runs."""
    explained = scored if job.cause == "grouping" else skipped(scored, _QUEUED, settings.resample)
    return replace(explained, status="resampling", settle_by=job.deadline)


def replay_obstacle(scored: StoredAnswer, settings: Settings) -> str | None:
    """What keeps the answer from being replayed, however much that is wanted."""
    if scored.turn.text_removed:
        return scored.turn.gaps["request"]
    route = find_replay(scored.turn, settings.backends)
    if isinstance(route, str):
        return route
    return RESAMPLING_OFF if settings.resample.when == "never" else None


def has_more_to_draw(turn: Turn, evidence: Evidence, settings: Settings) -> bool:
    resample = settings.resample
    return (
        wants_samples(evidence, resample)
        or wants_votes(turn, evidence, resample)
        or wants_branches(turn, evidence, settings)
    )


def _choose(
    scored: StoredAnswer, settings: Settings, fitted: Fitted | None
) -> tuple[Cause, float] | str | None:
    resample = settings.resample
    if not has_more_to_draw(scored.turn, scored.evidence, settings):
        return None
    if scored.audit:
        return "audit", 1.0
    marginal = replays_outcomes(scored.assessment.tools, resample)
    votes = wants_votes(scored.turn, scored.evidence, resample)
    flag = settings.flag.of(scored.turn.service)
    chance = near_decision(scored.assessment, flag, fitted, marginal, votes, scored.turn)
    if resample.when == "always":
        return "always", chance
    scores = scored.assessment.scores
    if scores.predictive_entropy is None or scores.tool_entropy is None:
        return "missing", chance if scored.verdict.flagged else max(chance, _UNMEASURED_CHANCE)
    return ("near", chance) if chance >= resample.min_nearness else _NOT_NEEDED


def _needs_grouping(scored: StoredAnswer, settings: Settings) -> bool:
    if not scored.evidence.samples or settings.resample.judge == "rules":
        return False
    return needs_judge(scored.turn, scored.evidence, settings.tools)
