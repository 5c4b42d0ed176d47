"""Ties each finding to its step, and marks its words where they stand."""

from dataclasses import dataclass, field

from sidecar.domain.findings import Finding
from sidecar.signals.wording import worded
from sidecar.web.pages import formats, words
from sidecar.web.pages.conversation.passages import Excerpt
from sidecar.web.pages.conversation.transcript import Transcript
from sidecar.web.pages.conversation.turn_view import StepView, TurnView

_MOST_QUOTES = 100


@dataclass(frozen=True)
class FindingView:
    """Findings that differ only in their quotes. `anchor` is None if the page lacks the step."""

    title: str
    message: str
    place: str
    anchor: str | None
    is_earlier: bool
    is_note: bool
    excerpts: list[Excerpt] = field(default_factory=list)


def place_findings(transcript: Transcript) -> list[FindingView]:
    """Gives those of the answer under review. The other turns' own are only marked."""
    views: dict[tuple[object, ...], FindingView] = {}
    for turn in transcript.turns:
        stored = turn.scored.assessment.findings if turn.scored else ()
        for number, finding in enumerate(map(worded, stored)):
            if turn is transcript.own:
                about = transcript.by_age.get(max(finding.turns_ago, 0))
                view, excerpt = _placed(finding, about, transcript, number < _MOST_QUOTES)
                view = views.setdefault((view.title, view.message, view.place), view)
                view.excerpts.extend([excerpt] if excerpt and excerpt not in view.excerpts else [])
            elif finding.turns_ago <= 0 and not words.is_note(finding.code):
                _placed(finding, turn, transcript, number < _MOST_QUOTES)
    return sorted(views.values(), key=lambda view: view.is_note)


def place_of(step: StepView, turn: TurnView, transcript: Transcript) -> str:
    parts = [turn.name.lower()] if len(transcript.turns) > 1 else []
    if step.role in ("reply", "user", "system"):
        return ", ".join([*parts, words.MESSAGES[step.role]])
    name = [formats.cut(step.traced.name, 60)] if step.traced.name else []
    return ", ".join([*parts, f"step {step.number}", *name])


def _placed(
    finding: Finding, turn: TurnView | None, transcript: Transcript, with_quote: bool
) -> tuple[FindingView, Excerpt | None]:
    title, is_note = words.finding(finding.code), words.is_note(finding.code)
    quote = finding.quote if with_quote else None
    step, excerpt = None, None
    place = f"{formats.plural(finding.turns_ago, 'turn')} ago"
    if turn:
        following = transcript.following(turn)
        step = next(iter(following), None) if finding.turns_ago < 0 else _step_of(finding, turn)
        # A finding about a call may quote the reply, and one about a reply the user's words.
        near = [step, turn.reply, *following, *turn.messages]
        passages = (passage for each in near if each for passage in each.passages)
        found = (passage.mark(quote, is_note) for passage in passages if quote)
        excerpt = next(filter(None, found), None)
        place = place_of(step, turn, transcript) if step else "this turn"
    if finding.turns_ago < 0:
        place = "the user's next message"
    if step:
        step.findings[title, finding.message] = is_note
    anchor = step.anchor if step else None
    view = FindingView(title, finding.message, place, anchor, finding.turns_ago > 0, is_note)
    return view, excerpt or (Excerpt("", quote, "") if quote else None)


def _step_of(finding: Finding, turn: TurnView) -> StepView | None:
    """A prompt numbers an earlier turn's steps without its sub-agents, so the tool decides."""
    calls = [s for s in turn.steps if s.role == "tool" and s.traced.name == finding.tool]
    numbered = [step for step in calls if step.number == finding.step]
    quoting = (s for s in calls if any(each.find(finding.quote or "") for each in s.passages))
    return next(iter(numbered), None) or next(quoting, calls[0] if calls else turn.reply)
