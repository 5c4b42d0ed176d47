"""What model calls could add to a turn, and which backend would make them."""

from collections.abc import Sequence

from msgspec import Struct

from sidecar.config.resample import BackendSettings, ModelSettings, ResampleSettings
from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import Turn
from sidecar.uncertainty import served_vote
from sidecar.uncertainty.tools.reading import read_tools

_NO_BACKEND = "resampling is not set up, so no model was asked again"
_KINDS_REPLAYED = {
    "never": (),
    "retrieval": ("retrieval",),
    "classifiers": ("categorical",),
    "always": ("retrieval", "categorical"),
}


class Route(Struct, frozen=True):
    """The backend that replays a turn, and the model that it runs for it."""

    backend: ModelSettings
    model: str


def find_route(turn: Turn, backends: Sequence[BackendSettings]) -> Route | str:
    """The route, or why there is none.

    A trace can name a model only on a server, and only one that the patterns allow.
    """
    if not backends:
        return _NO_BACKEND
    names = [name for name in (turn.request_model, turn.model) if name]
    for backend in backends:
        for name in names or [""]:
            if backend.serves(name) and (model := backend.model or name):
                return Route(backend, model)
    if not names:
        return (
            "the answer names no model "
            '(an operator can add a backend with `model` and models = ["*"])'
        )
    return f"no backend matches the model {names[0]!r} (an operator can add it to `models`)"


def find_replay(turn: Turn, backends: Sequence[BackendSettings]) -> Route | str:
    route = find_route(turn, backends)
    if isinstance(route, str) or (turn.request and turn.answer is not None):
        return route
    cause = turn.gaps.get("request") or turn.gaps.get("answer") or "it was not recorded"
    return f"the request cannot be replayed: {cause}"


def find_judge(turn: Turn, settings: Settings) -> Route | str:
    """The judge needs only the reply's text, and no request that could be replayed."""
    own = settings.judge.backend
    route = Route(own, own.model or "") if own else find_route(turn, settings.backends)
    if not settings.judge.enabled:
        return "the judge is off ([judge] enabled)"
    if isinstance(route, str) or turn.answer is not None:
        return route
    return f"the judge cannot read the reply: {turn.gaps.get('answer', 'it was not recorded')}"


def wants_samples(evidence: Evidence, settings: ResampleSettings) -> bool:
    return settings.samples > 0 and not evidence.samples and not evidence.outcomes


def wants_branches(turn: Turn, evidence: Evidence, settings: Settings) -> bool:
    readings = read_tools(turn, settings.tools)
    return not evidence.branches and replays_outcomes(readings, settings.resample)


def replays_outcomes(readings: Sequence[ToolReading], settings: ResampleSettings) -> bool:
    """Whether a turn with these tools is to get marginal entropy."""
    kinds = _KINDS_REPLAYED[settings.marginal]
    return settings.samples > 0 and any(reading.kind in kinds for reading in readings)


def wants_votes(turn: Turn, evidence: Evidence, settings: ResampleSettings) -> bool:
    return settings.paraphrases > 0 and not evidence.votes and served_vote(turn) is not None
