"""Ties each finding to its step, and marks its words where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sidecar.domain.findings import Finding
from sidecar.web.pages import formats, words
from sidecar.web.pages.passages import Passage, kind_of
from sidecar.web.pages.shading import ShadedText
from sidecar.web.pages.turn_view import StepView, TurnView

_MOST_QUOTES = 100


@dataclass(frozen=True)
class FindingView:
    """Findings that differ only in their quotes. `anchor` is None if the page lacks the step."""

    code: str
    title: str
    message: str
    place: str
    anchor: str | None
    is_earlier: bool
    is_note: bool
    excerpts: list[list[ShadedText]] = field(default_factory=list)


def finding_views(
    findings: Sequence[Finding], turns: Sequence[TurnView], next_message: Passage | None
) -> list[FindingView]:
    """It also marks the quotes in the turns' passages, and names the findings at their steps."""
    by_age = {turn.turns_ago: turn for turn in turns}
    views: dict[tuple[object, ...], FindingView] = {}
    for number, finding in enumerate(findings):
        turn = by_age.get(max(finding.turns_ago, 0))
        step = _step_of(finding, turn)
        passages = _passages(step, turn, by_age.get(finding.turns_ago - 1), next_message)
        anchor = step.anchor if step and not step.is_reply else turn.reply.anchor if turn else None
        if finding.turns_ago < 0 and next_message:
            passages, anchor = [next_message], next_message.anchor
        view = views.setdefault(
            (finding.code, finding.turns_ago, finding.step, finding.message),
            FindingView(
                finding.code,
                words.finding(finding.code),
                finding.message,
                _place(finding, step, turn),
                anchor,
                is_earlier=finding.turns_ago > 0,
                is_note=words.is_note(finding.code),
            ),
        )
        if step:
            step.findings[view.title] = view.is_note
        if finding.quote and number < _MOST_QUOTES:
            found = (passage.mark(finding.quote, view.is_note) for passage in passages)
            excerpt = next(
                filter(None, found), [ShadedText(finding.quote, quoted=kind_of(view.is_note))]
            )
            view.excerpts.extend([] if excerpt in view.excerpts else [excerpt])
    return list(views.values())


def _step_of(finding: Finding, turn: TurnView | None) -> StepView | None:
    if turn is None or finding.turns_ago < 0:
        return None
    for step in turn.steps:
        if step.number is not None and step.number == finding.step:
            return step
    # Without stored steps, the signals count a model call before each tool call.
    unnumbered = {2 * n + 1: step for n, step in enumerate(turn.steps) if step.number is None}
    return unnumbered.get(finding.step or 0)


def _passages(
    step: StepView | None,
    turn: TurnView | None,
    following: TurnView | None,
    next_message: Passage | None,
) -> list[Passage]:
    """A finding about a call may quote the reply, and one about a reply the user's words."""
    if turn is None:
        return []
    after = following.question if following else next_message
    return [
        *(step.passages if step else ()),
        turn.reply,
        *([after] if after else ()),
        turn.question,
    ]


def _place(finding: Finding, step: StepView | None, turn: TurnView | None) -> str:
    if finding.turns_ago < 0:
        return "the user's next message"
    parts = [f"{formats.plural(finding.turns_ago, 'turn')} ago"] if finding.turns_ago else []
    if finding.step is not None and (finding.turns_ago or (step and step.number is not None)):
        parts.append(f"step {finding.step}")
    if step and not step.is_reply:
        parts.append(formats.cut(step.traced.name or step.traced.kind, 60))
    elif turn:
        parts.append("the reply")
    return ", ".join(parts)
