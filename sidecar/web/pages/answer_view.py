"""Arranges an answer's evidence for the page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar.config.flag import ThresholdSettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import Branch, Vote
from sidecar.domain.scores import Ensemble, ToolReading
from sidecar.domain.turn import ToolUse
from sidecar.signals.conversation import request_of, turns_of
from sidecar.signals.registry import FREE_SIGNALS, SIGNALS
from sidecar.signals.wording import worded
from sidecar.uncertainty import group_meanings, known_labels, visible_text
from sidecar.web.pages import formats, words
from sidecar.web.pages.finding_view import FindingView, finding_views
from sidecar.web.pages.passages import Passage
from sidecar.web.pages.shading import ShadedText, probability_of
from sidecar.web.pages.signal_rows import SignalTable, signal_table
from sidecar.web.pages.stages import StageView, stages_of
from sidecar.web.pages.turn_view import TurnView, earlier_turns, own_turn, totals

_LONGEST_NEXT = 4000
_MOST_TOKEN_BARS = 300
_MOST_MEANINGS = 10
_DOCUMENT_NAMES = ("content", "page_content", "text", "title", "id")


@dataclass(frozen=True)
class Bar:
    """`details` are the texts that it counts."""

    name: str
    length: float
    figure: str
    served: bool = False
    details: Sequence[str] = ()


@dataclass(frozen=True)
class AnswerView:
    headline: str
    findings: list[FindingView]
    turn: TurnView
    seconds: float | None
    tokens: int | None
    instructions: list[str]
    earlier: list[TurnView]
    as_given: list[str]  # The turn's other user messages, such as a template with documents.
    next_message: Passage | None
    token_bars: list[ShadedText]  # In place of shading, for logprobs that came without their text.
    tool_bars: list[list[Bar]]  # For each of the turn's tools.
    meanings: list[Bar]
    outcomes: list[Bar]
    votes: list[Bar]
    stages: list[StageView]
    signals: SignalTable
    suggested_labels: list[str]


def view_of(scored: StoredAnswer, thresholds: ThresholdSettings) -> AnswerView:
    turn, assessment = scored.turn, scored.assessment
    tokens, labels = turn.tokens or (), known_labels(turn, assessment)
    textless = [] if any(token.text for token in tokens) else tokens[:_MOST_TOKEN_BARS]
    meanings = _meanings(scored, labels)
    ensemble = assessment.ensemble
    choices = (ensemble.tool or ensemble).votes if ensemble else ()
    *before, last = turns_of(turn, ())
    own, earlier = own_turn(scored), earlier_turns(before)
    said_next = Passage("next", turn.next_message, _LONGEST_NEXT) if turn.next_message else None
    findings = finding_views(list(map(worded, assessment.findings)), [*earlier, own], said_next)
    stages = stages_of(scored, thresholds, [bar.length for bar in meanings])
    seconds, used = totals(own.steps)
    return AnswerView(
        headline=_headline(scored, findings, stages),
        findings=findings,
        turn=own,
        seconds=seconds,
        tokens=used,
        instructions=[
            each.content
            for each in request_of(turn).messages
            if each.role == "system" and each.content
        ],
        earlier=earlier,
        as_given=[text for text in last.given if text != last.question],
        next_message=said_next,
        token_bars=[ShadedText("", probability_of(token)) for token in textless],
        tool_bars=list(map(_tool_bars, turn.tools, assessment.tools)),
        meanings=meanings,
        outcomes=[_outcome(branch) for branch in scored.evidence.branches],
        votes=_votes(ensemble, scored.evidence.votes) if ensemble else [],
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
    if unsure and first in SIGNALS.keys() - FREE_SIGNALS.keys():
        return unsure
    if lead := next((each for each in findings if not each.is_note), None):
        return lead.title + (", in an earlier turn" if lead.is_earlier else "")
    if first != "risk":
        return words.score(first)
    measured = any(each.stage == verdict.stage_in_doubt and each.doubt for each in stages)
    return unsure if unsure and measured else "Answers like this one are often wrong"


def _shares(shares: dict[str, float]) -> list[Bar]:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return [Bar(name, share, formats.percent(share)) for name, share in ranked]


def _tool_bars(use: ToolUse, reading: ToolReading) -> list[Bar]:
    if not reading.scores:
        return _shares(reading.distribution or {})
    scores = reading.scores
    low, high = min(0.0, *scores), max(1.0, *scores)
    listed = isinstance(use.result, list) and len(use.result) == len(scores)
    documents = use.result if listed else [None] * len(scores)
    return [
        Bar(_name_of(document) or f"Document {rank}", (score - low) / (high - low), f"{score:.3g}")
        for rank, (document, score) in enumerate(zip(documents, scores, strict=True), 1)
    ]


def _name_of(document: Any) -> str | None:
    if not isinstance(document, dict):
        return None
    return next(
        (formats.value(document[key]) for key in _DOCUMENT_NAMES if document.get(key)), None
    )


def _meanings(scored: StoredAnswer, labels: Sequence[str]) -> list[Bar]:
    """Largest first. Samples that only a judge could group are counted by their exact text."""
    evidence = scored.evidence
    if evidence.outcomes:
        return _shares(evidence.outcomes)
    texts = [visible_text(sample.text).strip() for sample in evidence.samples]
    keys: Sequence[object] = [sample.meaning for sample in evidence.samples]
    if None in keys:
        keys = group_meanings([sample.text for sample in evidence.samples], labels, None) or texts
    groups: dict[object, Counter[str]] = {}
    for key, text in zip(keys, texts, strict=True):
        groups.setdefault(key, Counter())[text or "(empty)"] += 1
    served = visible_text(scored.turn.answer or "").strip()
    bars = []
    for wordings in sorted(groups.values(), key=lambda group: -group.total()):
        first, *others = (text for text, _ in wordings.most_common())
        size = wordings.total()
        bars.append(
            Bar(first, size / len(texts), f"{size} of {len(texts)}", served in wordings, others)
        )
    return bars


def _outcome(branch: Branch) -> Bar:
    """An outcome with its probability, and under it the meanings that it led to."""
    wordings: dict[int, str] = {}
    shares: dict[int, float] = {}
    for reply in sorted(branch.replies, key=lambda reply: -reply.share):
        wordings.setdefault(reply.meaning, visible_text(reply.text).strip() or "(empty)")
        shares[reply.meaning] = shares.get(reply.meaning, 0.0) + reply.share
    ranked = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_MEANINGS]
    said = [f"{wordings[meaning]} ({formats.percent(share)})" for meaning, share in ranked]
    return Bar(" + ".join(branch.given), branch.weight, formats.percent(branch.weight), False, said)


def _votes(ensemble: Ensemble, votes: Sequence[Vote]) -> list[Bar]:
    names = {name.casefold(): name for name in ensemble.votes}
    asked: dict[str | None, list[str]] = {}
    for vote in votes:
        whole = f"{vote.choice}({vote.parameters or ''})"
        name = whole if whole in ensemble.votes else names.get(vote.choice.casefold())
        asked.setdefault(name, []).extend([vote.question] if vote.question else [])
    total = sum(ensemble.votes.values())
    return [
        Bar(name, size / total, f"{size} of {total}", name == ensemble.served, asked.get(name, ()))
        for name, size in ensemble.votes.items()
    ]
