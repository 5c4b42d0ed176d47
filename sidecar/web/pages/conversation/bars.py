"""The bars of a tool's probabilities, and of the replies and votes that resampling gave."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import Branch, StepVotes, Vote
from sidecar.domain.scores import Ensemble, ToolReading
from sidecar.domain.turn import ToolUse
from sidecar.uncertainty import NO_TOOL, group_meanings, visible_text
from sidecar.web.pages import formats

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


def _shares(shares: dict[str, float]) -> list[Bar]:
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return [Bar(name, share, formats.percent(share)) for name, share in ranked]


def tool_bars(use: ToolUse, reading: ToolReading) -> list[Bar]:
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
        (
            formats.cut(formats.value(document[key]), 300)
            for key in _DOCUMENT_NAMES
            if document.get(key)
        ),
        None,
    )


def meanings(scored: StoredAnswer, labels: Sequence[str]) -> list[Bar]:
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


def outcome(branch: Branch) -> Bar:
    """An outcome with its probability, and under it the meanings that it led to."""
    wordings: dict[int, str] = {}
    shares: dict[int, float] = {}
    for reply in sorted(branch.replies, key=lambda reply: -reply.share):
        wordings.setdefault(reply.meaning, visible_text(reply.text).strip() or "(empty)")
        shares[reply.meaning] = shares.get(reply.meaning, 0.0) + reply.share
    ranked = sorted(shares.items(), key=lambda item: -item[1])[:_MOST_MEANINGS]
    said = [f"{wordings[meaning]} ({formats.percent(share)})" for meaning, share in ranked]
    return Bar(" + ".join(branch.given), branch.weight, formats.percent(branch.weight), False, said)


def votes(ensemble: Ensemble, cast: Sequence[Vote]) -> list[Bar]:
    names = {name.casefold(): name for name in ensemble.votes}
    asked: dict[str | None, list[str]] = {}
    for vote in cast:
        whole = f"{vote.choice}({vote.parameters or ''})"
        name = whole if whole in ensemble.votes else names.get(vote.choice.casefold())
        asked.setdefault(name, []).extend([vote.question] if vote.question else [])
    total = sum(ensemble.votes.values())
    return [
        Bar(name, size / total, f"{size} of {total}", name == ensemble.served, asked.get(name, ()))
        for name, size in ensemble.votes.items()
    ]


def step_votes(poll: StepVotes) -> list[Bar]:
    cast: dict[tuple[str, bool], list[Vote]] = {}
    for vote in poll.votes:
        name = "No call" if vote.choice == NO_TOOL else f"{vote.choice}({vote.parameters or ''})"
        cast.setdefault((formats.cut(name, 300), poll.agrees(vote)), []).append(vote)
    total = len(poll.votes)
    return [
        Bar(
            name,
            len(same) / total,
            f"{len(same)} of {total}",
            is_served,
            [vote.question for vote in same if vote.question],
        )
        for (name, is_served), same in sorted(cast.items(), key=lambda item: -len(item[1]))
    ]
