"""Gathers evidence about turns from models. It needs no database."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence, Method
from sidecar.domain.turn import Turn
from sidecar.evidence.answer_stage import AnswerStage
from sidecar.evidence.call_stage import CallStage
from sidecar.evidence.grouping import Grouper
from sidecar.evidence.judge_stage import JudgeStage
from sidecar.evidence.marginal_stage import MarginalStage
from sidecar.evidence.paraphrasing import MemoryCache, VariantCache
from sidecar.evidence.step_stage import StepStage
from sidecar.evidence.task import (
    ENSEMBLE,
    JUDGE,
    MARGINAL,
    SEMANTIC,
    STEPS,
    EvidenceTask,
    Replay,
    TurnInProgress,
)
from sidecar.providers.backends import Backends
from sidecar.providers.meter import Meter
from sidecar.providers.model import Model
from sidecar.providers.needs import find_replay, wants_branches, wants_samples, wants_votes

__all__ = ["EvidenceTask", "Resampler"]

_NO_SAMPLING = "sampling is off; set [resample] samples to 2 or more"
_NO_ENSEMBLE = "the ensemble is off; set [resample] paraphrases to 2 or more"
_NO_DECISION = "the reply is prose and no tool was offered, so there is no decision to vote on"


class Resampler:
    """Models are loaded when first needed, and kept. One thread uses it at a time."""

    def __init__(
        self,
        settings: Settings,
        *,
        meter: Meter | None = None,
        cache: VariantCache | None = None,
        loaded: Mapping[str, Model] | None = None,
        backends: Backends | None = None,
    ) -> None:
        self._settings = settings
        self._backends = backends or Backends(settings, meter, loaded=loaded)
        grouper = Grouper(settings, self._backends)
        self._answers = AnswerStage(settings, grouper)
        self._outcomes = MarginalStage(settings, grouper)
        cache = cache or MemoryCache()
        self._calls = CallStage(settings, self._backends, cache)
        self._steps = StepStage(settings, self._backends, cache)
        self._judge = JudgeStage(settings, self._backends)

    def resample(self, tasks: Sequence[EvidenceTask]) -> list[Evidence]:
        """The evidence for each task, in order. What could not be had has a reason in it.

        Raises `UnavailableError` when a later try may work, and `SettingsError` when a model
        cannot be loaded.
        """
        cases = [self._open(task) for task in tasks]
        replays = [case for case in cases if isinstance(case, Replay)]
        with _charged(cases, "judge"):
            self._judge.run([case for case in cases if "judge" in case.task.methods])
        with _charged(cases, "votes"):
            self._calls.weigh_tools([case for case in replays if case.votes_left])
        with _charged(cases, "samples"):
            for case in cases:
                if any(sample.meaning is None for sample in case.evidence.samples):
                    self._answers.group(case)
            self._answers.run(replays)
            self._outcomes.run(replays)
        with _charged(cases, "votes"):
            self._calls.run(replays)
        with _charged(cases, "steps"):
            self._steps.run([case for case in replays if "steps" in case.task.methods])
        return [case.evidence for case in cases]

    def _open(self, task: EvidenceTask) -> TurnInProgress:
        turn, evidence, resample = task.turn, task.evidence, self._settings.resample
        route = find_replay(turn, self._settings.backends)
        if not task.replay or isinstance(route, str) or turn.request is None:
            case = TurnInProgress(task, evidence)
            reason = route if isinstance(route, str) else None
            _explain_absent(case, reason, reason)
            return case
        has_samples = wants_samples(evidence, resample)
        has_votes = wants_votes(turn, evidence, resample)
        has_branches = wants_branches(turn, evidence, self._settings)
        replay = Replay(
            task,
            evidence,
            route,
            self._backends.model(route.backend, route.model),
            turn.request,
            samples_left=resample.samples if has_samples and "samples" in task.methods else 0,
            votes_left=resample.paraphrases if has_votes and "votes" in task.methods else 0,
            branches_left=has_branches and "samples" in task.methods,
        )
        if has_branches:
            replay.explain(MARGINAL, task.withheld.get("samples"))
        no_votes = _NO_DECISION if resample.paraphrases else _NO_ENSEMBLE
        _explain_absent(
            replay, None if has_samples else _NO_SAMPLING, None if has_votes else no_votes
        )
        if not _is_traced_model(route.model, turn):
            replay.update(stand_in=route.model)
        return replay


@contextmanager
def _charged(cases: Sequence[TurnInProgress], method: Method) -> Iterator[None]:
    """Put what the block spends down to one method."""
    before = [case.evidence.tokens for case in cases]
    yield
    for case, had in zip(cases, before, strict=True):
        if spent := case.evidence.tokens - had:
            known = case.evidence.method_tokens
            case.update(method_tokens=known | {method: known.get(method, 0) + spent})


def _explain_absent(case: TurnInProgress, no_samples: str | None, no_votes: str | None) -> None:
    withheld = case.task.withheld
    if not case.evidence.samples:
        case.explain(SEMANTIC, no_samples or withheld.get("samples"))
    if not case.evidence.votes:
        case.explain(ENSEMBLE, no_votes or withheld.get("votes"))
    case.explain(JUDGE, withheld.get("judge"))
    case.explain(STEPS, withheld.get("steps"))


def _is_traced_model(name: str, turn: Turn) -> bool:
    """A provider's prefix, an organisation or a folder does not make it another model."""
    traced = {_short(each) for each in (turn.model, turn.request_model) if each}
    return _short(name) in traced


def _short(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].casefold()
