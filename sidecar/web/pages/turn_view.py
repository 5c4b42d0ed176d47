"""Arranges a turn's steps for the page, and the turns before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.scores import ToolReading
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import ToolUse
from sidecar.signals.conversation import RunTurn
from sidecar.uncertainty.tools.failure import failure_of
from sidecar.web.pages import formats
from sidecar.web.pages.passages import Passage

_LONGEST_MESSAGE = 50_000
_LONGEST_RESULT = 8000
_LONGEST_ASIDE = 2000
_MOST_EARLIER = 25
_DEEPEST = 3


@dataclass(kw_only=True)
class StepView:
    """`number` is None in an answer that was stored without its steps."""

    anchor: str
    number: int | None
    traced: TurnStep
    depth: int = 0
    offset: float | None = None  # Seconds from the start of the turn.
    is_reply: bool = False
    failed: bool = False
    reading: ToolReading | None = None
    said: Passage | None = None
    arguments: Passage | None = None
    error: Passage | None = None
    result: Passage | None = None
    findings: dict[str, bool] = field(default_factory=dict)  # By title: is it only a note?

    @property
    def passages(self) -> list[Passage]:
        return [each for each in (self.error, self.arguments, self.result, self.said) if each]

    @property
    def seconds(self) -> float | None:
        start, end = self.traced.start, self.traced.end
        return (end - start).total_seconds() if start and end and end >= start else None


@dataclass(frozen=True)
class TurnView:
    turns_ago: int
    question: Passage
    steps: list[StepView]
    reply: Passage


def own_turn(scored: StoredAnswer) -> TurnView:
    turn = scored.turn
    traced = turn.steps or [TurnStep("tool", tool=number) for number in range(len(turn.tools))]
    began = min((step.start for step in traced if step.start), default=None)
    steps: list[StepView] = []
    for place, step in enumerate(traced):
        view = StepView(anchor=f"step-{place}", number=place if turn.steps else None, traced=step)
        if step.parent is not None and 0 <= step.parent < place:
            view.depth = min(steps[step.parent].depth + 1, _DEEPEST)
        if step.start and began:
            view.offset = (step.start - began).total_seconds()
        if step.tool is not None and step.tool < len(turn.tools):
            _add_call(view, turn.tools[step.tool], _LONGEST_RESULT)
            view.reading = scored.assessment.tools[step.tool]
        else:
            view.is_reply = turn.replied and place == len(traced) - 1
            view.failed = step.error is not None
            view.said = _passage(view.anchor, step.text, _LONGEST_ASIDE)
            view.error = _passage(view.anchor, step.error, _LONGEST_ASIDE)
        steps.append(view)
    question = Passage("question", turn.question or "", _LONGEST_MESSAGE)
    reply = Passage("reply", turn.answer or "", _LONGEST_MESSAGE, turn.tokens or ())
    return TurnView(0, question, steps, reply)


def earlier_turns(turns: Sequence[RunTurn]) -> list[TurnView]:
    return [_earlier(each) for each in turns[-_MOST_EARLIER:]]


def _earlier(turn: RunTurn) -> TurnView:
    anchor = f"turn-{turn.turns_ago}"
    question = Passage(anchor, "\n\n".join(turn.given), 2 * _LONGEST_ASIDE)
    reply = Passage(f"{anchor}-reply", turn.reply, 2 * _LONGEST_ASIDE)
    return TurnView(turn.turns_ago, question, list(_earlier_calls(anchor, turn)), reply)


def _earlier_calls(anchor: str, turn: RunTurn) -> Iterator[StepView]:
    for call in turn.calls:
        step = TurnStep("tool")
        view = StepView(anchor=f"{anchor}-step-{call.step}", number=call.step, traced=step)
        _add_call(view, call.use, _LONGEST_ASIDE)
        yield view


def _add_call(view: StepView, use: ToolUse, longest_result: int) -> None:
    view.traced = msgspec.structs.replace(view.traced, name=use.name)
    view.failed = failure_of(use) is not None
    # Findings quote arguments with their keys sorted.
    arguments = msgspec.to_builtins(use.arguments, order="sorted")
    view.arguments = _passage(view.anchor, arguments, _LONGEST_ASIDE)
    view.error = _passage(view.anchor, use.error, _LONGEST_ASIDE)
    if use.result != use.error:
        view.result = _passage(view.anchor, use.result, longest_result, indent=2)


def _passage(anchor: str, traced: Any, limit: int, indent: int | None = None) -> Passage | None:
    return None if traced is None else Passage(anchor, formats.value(traced, indent), limit)


def totals(steps: Sequence[StepView]) -> tuple[float | None, int | None]:
    """The turn's seconds and tokens. A sub-agent's own count would repeat those of its calls."""
    ends = [s.offset + s.seconds for s in steps if s.offset is not None and s.seconds is not None]
    calls = [step.traced for step in steps if step.traced.kind == "model"]
    counts = [n for call in calls for n in (call.input_tokens, call.output_tokens) if n is not None]
    return max(ends, default=None), sum(counts) if counts else None
