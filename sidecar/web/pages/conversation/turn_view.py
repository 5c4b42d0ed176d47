"""One turn as the page shows it, from its stored answer or from its messages in a prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import Message
from sidecar.domain.scores import StepCertainty, ToolReading
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import ToolUse, Turn
from sidecar.signals.actions import acts
from sidecar.signals.conversation import RunCall, uses_of
from sidecar.uncertainty.tools.failure import failure_of
from sidecar.web.pages.conversation.bars import Bar, step_votes, tool_bars
from sidecar.web.pages.conversation.json_text import laid_out
from sidecar.web.pages.conversation.passages import Passage

_DEEPEST = 3


@dataclass(kw_only=True, eq=False)
class StepView:
    """A message, a model call, a tool call or a sub-agent. Only a message has no `number`."""

    anchor: str
    role: str  # `system`, `user`, `reply`, or the kind of a traced step.
    number: int | None = None
    traced: TurnStep = field(default_factory=lambda: TurnStep("model"))
    depth: int = 0
    offset: float | None = None  # Seconds from the start of the turn.
    failed: bool = False
    acts: bool = False  # The tool changes something.
    is_variant: bool = False  # The question again, as the model got it.
    reading: ToolReading | None = None
    result_state: str = "whole"
    bars: Sequence[Bar] = ()
    certainty: StepCertainty | None = None
    replays: Sequence[Bar] = ()
    said: Passage | None = None
    arguments: Passage | None = None
    error: Passage | None = None
    result: Passage | None = None
    findings: dict[tuple[str, str], bool] = field(default_factory=dict)  # Is each only a note?

    @property
    def passages(self) -> list[Passage]:
        return [each for each in (self.error, self.arguments, self.result, self.said) if each]

    @property
    def seconds(self) -> float | None:
        start, end = self.traced.start, self.traced.end
        return (end - start).total_seconds() if start and end and end >= start else None

    @property
    def is_blank(self) -> bool:
        """A model call that is only inferred from the tool calls after it."""
        named = TurnStep("model", self.traced.name, parent=self.traced.parent)
        return self.role == "model" and not (self.said or self.findings) and self.traced == named


@dataclass(eq=False)
class TurnView:
    """`turns_ago` counts back from the answer under review, and is negative after it."""

    turns_ago: int
    steps: list[StepView]
    scored: StoredAnswer | None = None
    name: str = ""

    @property
    def anchor(self) -> str:
        return _prefix(self.turns_ago).rstrip("-") or "turn"

    @property
    def reply(self) -> StepView | None:
        return next((step for step in reversed(self.steps) if step.role == "reply"), None)

    @property
    def is_suspect(self) -> bool:
        return any(False in step.findings.values() for step in self.steps)

    @property
    def messages(self) -> list[StepView]:
        return [step for step in self.steps if step.role == "user"]

    @property
    def seconds(self) -> float | None:
        timed = (
            step for step in self.steps if step.offset is not None and step.seconds is not None
        )
        return max(((step.offset or 0) + (step.seconds or 0) for step in timed), default=None)

    @property
    def tokens(self) -> int | None:
        """A sub-agent's own count would repeat those of its calls."""
        calls = [step.traced for step in self.steps if step.role in ("model", "reply")]
        counts = [n for c in calls for n in (c.input_tokens, c.output_tokens) if n is not None]
        return sum(counts) if counts else None


def from_answer(scored: StoredAnswer, turns_ago: int, messages: Sequence[Message]) -> TurnView:
    """`messages` are the turn's in a prompt. They add what else the model was told in it."""
    prefix, question = _prefix(turns_ago), scored.turn.question
    asked = StepView(anchor=f"{prefix}question", role="user", said=_passage(question))
    told = [
        message_view(f"{prefix}message-{place}", message)
        for place, message in enumerate(messages)
        if message.role in ("user", "system") and message.content
    ]
    texts = [each.said.text if each.said and each.role == "user" else "" for each in told]
    same = [place for place, text in enumerate(texts) if question and question in text]
    if not same:
        told.insert(0, asked)
    elif texts[same[-1]].strip() == (question or "").strip():
        told[same[-1]] = asked
    else:
        told[same[-1]].is_variant = True
        told.insert(same[-1], asked)
    return TurnView(turns_ago, [*told, *_stored_steps(scored, prefix)], scored)


def from_prompt(
    messages: Sequence[Message], turns_ago: int, scored: StoredAnswer | None
) -> TurnView:
    """Its steps are numbered as the signals number them."""
    prefix, number = _prefix(turns_ago), 0
    steps: list[StepView] = []
    spoken = [each for each in messages if each.role != "system"]
    for place, message in enumerate(messages):
        if message.role in ("user", "system"):
            steps.append(message_view(f"{prefix}message-{place}", message))
        elif message.role == "assistant":
            is_reply = message is spoken[-1] and not message.tool_calls
            said = _step(prefix, number, TurnStep("model"), is_reply)
            said.said = _passage(message.content, "markdown")
            steps.append(said)
            for use in uses_of(message, messages, place + 1):
                number += 1
                steps.append(_with_call(_step(prefix, number, TurnStep("tool")), use))
            number += 1
    return TurnView(turns_ago, steps, scored)


def message_view(anchor: str, message: Message) -> StepView:
    role = "model" if message.role == "assistant" else message.role
    style = "plain" if role in ("user", "tool") else "markdown"
    return StepView(anchor=anchor, role=role, said=_passage(message.content, style))


def _prefix(turns_ago: int) -> str:
    return f"turn-{turns_ago}-" if turns_ago > 0 else f"later-{-turns_ago}-" if turns_ago else ""


def _step(prefix: str, number: int, traced: TurnStep, is_reply: bool = False) -> StepView:
    anchor = f"{prefix}reply" if is_reply else f"{prefix}step-{number}"
    role = "reply" if is_reply else traced.kind
    return StepView(anchor=anchor, role=role, number=number, traced=traced)


def _stored_steps(scored: StoredAnswer, prefix: str) -> list[StepView]:
    turn, steps = scored.turn, list(_traced_steps(scored.turn))
    began = min((step.start for step in steps if step.start), default=None)
    certainties = {each.step: each for each in scored.assessment.step_certainty}
    polls = {each.step: each for each in scored.evidence.step_votes}
    views: list[StepView] = []
    for number, step in enumerate(steps):
        is_reply = turn.replied and number == len(steps) - 1 and step.tool is None
        view = _step(prefix, number, step, is_reply)
        if step.parent is not None and 0 <= step.parent < number:
            view.depth = min(views[step.parent].depth + 1, _DEEPEST)
        if step.start and began:
            view.offset = (step.start - began).total_seconds()
        if step.tool is not None and step.tool < len(turn.tools):
            _with_call(view, turn.tools[step.tool])
            view.reading = scored.assessment.tools[step.tool]
            view.bars = tool_bars(turn.tools[step.tool], view.reading)
            view.certainty = certainties.get(number)
            view.replays = step_votes(polls[number]) if number in polls else ()
        else:
            view.failed = step.error is not None
            view.said, view.error = _passage(step.text, "markdown"), _passage(step.error)
        views.append(view)
    if not views or views[-1].role != "reply":
        views.append(StepView(anchor=f"{prefix}reply", role="reply"))
    views[-1].said = Passage(turn.answer, "markdown", turn.tokens or ()) if turn.answer else None
    return views


def _traced_steps(turn: Turn) -> Iterator[TurnStep]:
    """Without stored steps, the signals count a model call before each tool call."""
    yield from turn.steps
    if not turn.steps:
        for number in range(len(turn.tools)):
            yield from (TurnStep("model"), TurnStep("tool", tool=number))
        yield TurnStep("model")


def _with_call(view: StepView, use: ToolUse) -> StepView:
    view.traced = msgspec.structs.replace(view.traced, name=use.name)
    view.failed, view.result_state = failure_of(use) is not None, use.result_state
    view.acts = acts(RunCall(use, 0, 0, 0))
    # Findings quote arguments with their keys sorted.
    arguments = msgspec.to_builtins(use.arguments, order="sorted")
    view.arguments = _passage(arguments or None, "code")
    view.error = _passage(use.error)
    if use.result is not None and use.result != use.error:
        view.result = Passage(laid_out(use.result), "code")
    return view


def _passage(traced: Any, style: Any = "plain") -> Passage | None:
    return None if traced in (None, "") else Passage(laid_out(traced), style)
