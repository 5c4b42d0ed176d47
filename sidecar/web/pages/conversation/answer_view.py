"""All that the page shows of an answer and its conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar.config.flag import ThresholdSettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.chat import ToolDefinition
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.labels import NO_DETAILS, deciding, standing, voter
from sidecar.review.conversations import Surroundings
from sidecar.signals.conversation import request_of
from sidecar.signals.registry import RUN_SIGNALS, SIGNALS
from sidecar.uncertainty import known_labels
from sidecar.web.pages import words
from sidecar.web.pages.conversation import bars
from sidecar.web.pages.conversation.bars import Bar
from sidecar.web.pages.conversation.finding_view import FindingView, place_findings, place_of
from sidecar.web.pages.conversation.shading import ShadedText, probability_of
from sidecar.web.pages.conversation.signal_rows import SignalTable, signal_table
from sidecar.web.pages.conversation.stages import StageView, stages_of
from sidecar.web.pages.conversation.transcript import Transcript, transcript_of
from sidecar.web.pages.conversation.turn_view import StepView
from sidecar.web.pages.conversation.value_links import link_values

_MOST_TOKEN_BARS = 300


@dataclass(frozen=True)
class LabelView:
    said: FeedbackEvent
    place: str | None  # Of the step that it names.
    anchor: str | None


@dataclass(frozen=True)
class AnswerView:
    headline: str
    findings: list[FindingView]
    transcript: Transcript
    actions: list[tuple[str, StepView]]  # The calls that change something, each with its place.
    opens_at: str  # The anchor of the most doubtful step.
    around: Surroundings
    verdicts: list[FeedbackEvent]  # The votes that decide the verdict on the whole conversation.
    labels: list[LabelView]
    votes_by_voter: dict[str, dict[str, Any]]  # So that a reviewer's own notes are filled in.
    definitions: Sequence[ToolDefinition]
    token_bars: list[ShadedText]  # In place of shading, for logprobs that came without their text.
    meanings: list[Bar]
    outcomes: list[Bar]
    votes: list[Bar]
    stages: list[StageView]
    signals: SignalTable
    suggested_labels: list[str]


def view_of(
    scored: StoredAnswer,
    around: Surroundings,
    history: Sequence[FeedbackEvent],
    thresholds: ThresholdSettings,
) -> AnswerView:
    turn, assessment = scored.turn, scored.assessment
    tokens, labels = turn.tokens or (), known_labels(turn, assessment)
    textless = [] if any(token.text for token in tokens) else tokens[:_MOST_TOKEN_BARS]
    meanings, ensemble = bars.meanings(scored, labels), assessment.ensemble
    choices = (ensemble.tool or ensemble).votes if ensemble else ()
    transcript = transcript_of(scored, around)
    findings = place_findings(transcript)
    link_values(transcript)
    stages = stages_of(scored, thresholds, [bar.length for bar in meanings])
    return AnswerView(
        headline=_headline(scored, findings, stages),
        findings=findings,
        transcript=transcript,
        actions=[
            (place_of(step, each, transcript), step)
            for each in transcript.turns
            for step in each.steps
            if step.acts
        ],
        opens_at=_most_doubtful(scored, findings, transcript),
        around=around,
        verdicts=deciding(around.verdicts),
        labels=[_label_view(each, transcript) for each in reversed(history)],
        votes_by_voter={
            voter(vote.reviewer): {name: getattr(vote, name) for name in NO_DETAILS}
            for vote in standing(history)
        },
        definitions=request_of(turn).tools,
        token_bars=[ShadedText("", probability_of(token)) for token in textless],
        meanings=meanings,
        outcomes=[bars.outcome(branch) for branch in scored.evidence.branches],
        votes=bars.votes(ensemble, scored.evidence.votes) if ensemble else [],
        stages=stages,
        signals=signal_table(scored, thresholds.active),
        suggested_labels=list(dict.fromkeys([*labels, *choices])),
    )


def _headline(
    scored: StoredAnswer, findings: Sequence[FindingView], stages: Sequence[StageView]
) -> str:
    verdict = scored.verdict
    if verdict.flagged is None:
        return "Its doubt could not be measured"
    if not verdict.flagged:
        return "Not doubtful enough to flag"
    first = next(iter(verdict.flag_reasons), "risk")
    unsure = words.DOUBTS.get(verdict.stage_in_doubt or "user")
    if unsure and first in SIGNALS.keys() - RUN_SIGNALS.keys():
        return unsure
    if lead := next((each for each in findings if not each.is_note), None):
        return lead.title + (", in an earlier turn" if lead.is_earlier else "")
    if first != "risk":
        return words.score(first)
    measured = any(each.stage == verdict.stage_in_doubt and each.doubt for each in stages)
    return unsure if unsure and measured else "Answers like this one are often wrong"


def _most_doubtful(
    scored: StoredAnswer, findings: Sequence[FindingView], transcript: Transcript
) -> str:
    """The gravest finding's step; else an unsure tool, or the last call that changed something."""
    if found := next((each.anchor for each in findings if each.anchor and not each.is_note), None):
        return found
    own = transcript.own.steps
    unsure = [(step.reading.entropy, step.anchor) for step in own if step.reading]
    known = [(entropy, anchor) for entropy, anchor in unsure if entropy]
    if known and scored.verdict.stage_in_doubt == "tool":
        return max(known)[1]
    # An earlier turn that is stored is reviewed by itself.
    judged = [turn for turn in transcript.turns if turn is transcript.own or not turn.scored]
    acting = [step for turn in judged for step in turn.steps if step.acts]
    return ([step for step in own if step.failed] or acting or own)[-1].anchor


def _label_view(said: FeedbackEvent, transcript: Transcript) -> LabelView:
    if said.step is None:
        return LabelView(said, None, None)
    for turn in transcript.turns:
        for step in turn.steps if turn.turns_ago == said.turns_ago else ():
            if step.number == said.step:
                anchor = None if step.is_blank else step.anchor
                return LabelView(said, place_of(step, turn, transcript), anchor)
    return LabelView(said, f"step {said.step}", None)
