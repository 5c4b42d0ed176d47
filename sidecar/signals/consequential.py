"""Which of a turn's calls change something, and where its recorded request has them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from sidecar.config.resample import ResampleSettings
from sidecar.domain.chat import Message, ToolDefinition
from sidecar.domain.turn import Turn
from sidecar.parsing.literals import parse_value
from sidecar.signals.actions import acts, only_looks_up
from sidecar.signals.conversation import RunCall, split_turns
from sidecar.signals.run import Run

NO_ACTION = "the turn called no tool that changes something ([resample] actions)"
_NOT_IN_REQUEST = (
    "the final request does not hold the calls that change something, so their history is unknown"
)
_NO_DEFINITIONS = "the tools that the model was offered were not recorded: trace their definitions"

_LOOKS_UP, _MAY_ACT, _ACTS = range(3)


class ActingStep(NamedTuple):
    """One reply of the model, with those of its calls that may change something."""

    place: int  # Among the messages of the turn's final request.
    calls: list[RunCall]


def acting_steps(turn: Turn, settings: ResampleSettings) -> list[ActingStep] | str:
    """At most `max_steps`, in order, or why there is none. Sure actions and later ones win."""
    offered = {tool.name: tool for tool in offered_tools(turn)}
    calls = Run(turn).last.calls if turn.tools else []
    effects = {call.step: _effect(call, offered.get(call.name), settings) for call in calls}
    if not any(effects.values()):
        return NO_ACTION
    if not offered:
        return turn.gaps.get("tool_definitions", _NO_DEFINITIONS)
    steps = [
        ActingStep(place, acting)
        for place, made in _placed(calls, turn.request.messages if turn.request else ())
        if (acting := [call for call in made if effects[call.step] and call.name in offered])
    ]
    steps.sort(key=lambda step: (max(effects[call.step] for call in step.calls), step.place))
    return sorted(steps[-settings.max_steps :], key=lambda step: step.place) or _NOT_IN_REQUEST


def offered_tools(turn: Turn) -> tuple[ToolDefinition, ...]:
    """An app may offer none in its final call."""
    requests = filter(None, (turn.request, turn.call_request))
    return next((request.tools for request in requests if request.tools), ())


def _effect(call: RunCall, definition: ToolDefinition | None, settings: ResampleSettings) -> int:
    """As in MCP, a tool is taken to change something unless it is known not to."""
    for patterns, effect in ((settings.actions, _ACTS), (settings.look_ups, _LOOKS_UP)):
        if any(fnmatchcase(call.name, pattern) for pattern in patterns):
            return effect
    if definition and definition.read_only is not None:
        return _LOOKS_UP if definition.read_only else _ACTS
    return _LOOKS_UP if only_looks_up(call) else _ACTS if acts(call) else _MAY_ACT


def _placed(
    calls: Sequence[RunCall], messages: Sequence[Message]
) -> list[tuple[int, list[RunCall]]]:
    """The calls of each of the turn's own messages. A sub-agent's calls are in none."""
    pieces = split_turns(messages)
    own = {id(message) for message in pieces[-1]} if pieces else set()
    left, placed = list(calls), []
    for place, message in enumerate(messages):
        made = []
        for asked in message.tool_calls if id(message) in own else ():
            named = [call for call in left if call.name == asked.name]
            same = [call for call in named if call.use.arguments == parse_value(asked.arguments)]
            if named:
                made.append((same or named)[0])
                left.remove(made[-1])
        placed.append((place, made))
    return placed
