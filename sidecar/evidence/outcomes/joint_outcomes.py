"""Joins the outcomes of a turn's tools, taken as independent, and keeps the likeliest."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest
from sidecar.domain.turn import Turn
from sidecar.evidence.outcomes.classes import class_outcomes
from sidecar.evidence.outcomes.documents import document_outcomes
from sidecar.evidence.outcomes.message_edits import MessageEdit, ToolOutcome, edited, tool_message
from sidecar.uncertainty.tools.reading import read_tools, settings_of, tool_entropy

_REGRESSION = (
    "a regression has no outcomes to replay: to hold its result fixed, "
    'set kind = "deterministic" in its [tools] section'
)
_ENTANGLED = "its result shares a passage of the prompt with another's: send each as a tool message"


class JointOutcome(NamedTuple):
    """The final call, had each tool given the outcome that is named for it."""

    given: tuple[str, ...]
    weight: float
    request: ChatRequest


class _Joint(NamedTuple):
    weight: float
    outcomes: tuple[ToolOutcome, ...]


def joint_outcomes_of(
    turn: Turn, request: ChatRequest, settings: Settings
) -> list[JointOutcome] | str:
    """Likeliest first; or why there are none. A tool held fixed would hide its doubt."""
    choices = _choices(turn, request, settings)
    if isinstance(choices, str):
        return choices
    resample = settings.resample
    joints = [_Joint(1.0, ())]
    for outcomes in choices:
        # The likeliest joint outcomes extend the likeliest partial ones, so pruning loses none.
        grown = (
            _Joint(joint.weight * outcome.weight, (*joint.outcomes, outcome))
            for joint, outcome in product(joints, outcomes)
        )
        joints = sorted(grown, key=lambda joint: -joint.weight)[: resample.marginal_outcomes]
    likeliest: list[JointOutcome] = []
    for weight, chosen in joints:
        if weight > 0 and sum(joint.weight for joint in likeliest) < resample.marginal_mass:
            edits = [edit for outcome in chosen for edit in outcome.edits]
            names = tuple(outcome.name for outcome in chosen)
            likeliest.append(JointOutcome(names, weight, edited(request, edits)))
    return likeliest


def _choices(turn: Turn, request: ChatRequest, settings: Settings) -> list[list[ToolOutcome]] | str:
    readings = read_tools(turn, settings.tools)
    if reason := tool_entropy(turn, readings).reason:
        return reason
    question, most = (turn.question or "").strip(), settings.resample.marginal_outcomes
    choices: list[list[ToolOutcome]] = []
    taken: list[MessageEdit] = []
    has_reranker = False
    # Last first: a reranker has the last word on the documents that it shares with a search.
    for use, reading in reversed(list(zip(turn.tools, readings, strict=True))):
        message, own = tool_message(request, use, taken), settings_of(use, settings.tools)
        taken += [message] if message else []
        if reading.kind == "retrieval":
            outcomes = document_outcomes(request, question, use, reading, own, message)
        elif reading.kind == "categorical":
            outcomes = class_outcomes(request, question, use, reading, own, message, most)
        elif reading.kind == "regression":
            outcomes = _REGRESSION
        else:
            continue
        if not isinstance(outcomes, str) and any(_collide(outcomes, other) for other in choices):
            if has_reranker and reading.kind == "retrieval":
                continue
            outcomes = _ENTANGLED
        if isinstance(outcomes, str):
            return f"{use.name}: {outcomes}"
        has_reranker |= reading.kind == "retrieval"
        choices.insert(0, outcomes)
    return choices


def _collide(ours: Sequence[ToolOutcome], theirs: Sequence[ToolOutcome]) -> bool:
    pairs = product(ours, theirs)
    return any(one.overlaps(other) for a, b in pairs for one, other in product(a.edits, b.edits))
