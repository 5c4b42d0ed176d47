"""Gathers evidence about turns from models. It needs no database."""

from collections.abc import Mapping, Sequence

from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.evidence.answer_stage import AnswerStage
from sidecar.evidence.call_stage import CallStage
from sidecar.evidence.grouping import Grouper
from sidecar.evidence.marginal_stage import MarginalStage
from sidecar.evidence.paraphrasing import MemoryCache, VariantCache
from sidecar.evidence.task import ENSEMBLE, SEMANTIC, EvidenceTask, Replay, TurnInProgress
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
        self._calls = CallStage(settings, self._backends, cache or MemoryCache())

    def resample(self, tasks: Sequence[EvidenceTask]) -> list[Evidence]:
        """The evidence for each task, in order. What could not be had has a reason in it.

        Raises `UnavailableError` when a later try may work, and `SettingsError` when a model
        cannot be loaded.
        """
        cases = [self._open(task) for task in tasks]
        for case in cases:
            if any(sample.meaning is None for sample in case.evidence.samples):
                self._answers.group(case)
        replays = [case for case in cases if isinstance(case, Replay)]
        self._calls.weigh_tools([case for case in replays if case.votes_left])
        self._answers.run(replays)
        self._outcomes.run(replays)
        self._calls.run(replays)
        return [case.evidence for case in cases]

    def _open(self, task: EvidenceTask) -> TurnInProgress:
        turn, evidence, resample = task.turn, task.evidence, self._settings.resample
        route = find_replay(turn, self._settings.backends)
        if not task.replay or isinstance(route, str) or turn.request is None:
            case = TurnInProgress(task, evidence)
            if isinstance(route, str):
                _explain_absent(case, route, route)
            return case
        replay = Replay(
            task,
            evidence,
            route,
            self._backends.model(route.backend, route.model),
            turn.request,
            samples_left=resample.samples if wants_samples(evidence, resample) else 0,
            votes_left=resample.paraphrases if wants_votes(turn, evidence, resample) else 0,
            branches_left=wants_branches(turn, evidence, self._settings),
        )
        no_votes = _NO_DECISION if resample.paraphrases else _NO_ENSEMBLE
        _explain_absent(
            replay,
            None if replay.samples_left else _NO_SAMPLING,
            None if replay.votes_left else no_votes,
        )
        if not _is_traced_model(route.model, turn):
            replay.update(stand_in=route.model)
        return replay


def _explain_absent(case: TurnInProgress, no_samples: str | None, no_votes: str | None) -> None:
    if not case.evidence.samples:
        case.explain(SEMANTIC, no_samples)
    if not case.evidence.votes:
        case.explain(ENSEMBLE, no_votes)


def _is_traced_model(name: str, turn: Turn) -> bool:
    """A provider's prefix, an organisation or a folder does not make it another model."""
    traced = {_short(each) for each in (turn.model, turn.request_model) if each}
    return _short(name) in traced


def _short(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].casefold()
