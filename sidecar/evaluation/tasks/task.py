"""What a task gives the evaluation: questions, the truth, and an app to answer them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from sidecar.demo.agent import Conversation
from sidecar.domain.ids import draw
from sidecar.evaluation.data import DataFolder
from sidecar.evaluation.journal import Journal

Split = Literal["report", "tune"]
Checks = dict[str, bool]

_TUNING_SHARE = 0.25


@dataclass(frozen=True)
class TaskResources:
    """What a task may need to build its tool."""

    data: DataFolder
    journal: Journal
    device: str = "auto"
    progress: Callable[[str, int, int], None] = lambda *_: None


@dataclass(frozen=True)
class Question:
    """`key` is the same in every run. `check` says what went right on the way to the answer."""

    key: str
    truth: str
    open: Callable[[], Conversation]
    check: Callable[[Conversation, str | None], Checks]


@dataclass(frozen=True)
class QuestionSet:
    labels: tuple[str, ...]
    questions: Sequence[Question]


def split_of(key: str) -> Split:
    """By content and never by seed, so that no run can report on what was tuned on."""
    return "tune" if draw("split", key) < _TUNING_SHARE else "report"


def stated_label(answer: str | None, labels: Sequence[str]) -> str | None:
    """The one label that an answer names, or the one that it starts with, before a comma."""
    text = (answer or "").lower()
    asserted = r"(?<![^\W_])(?<!not )(?<!n't )"
    named = [label for label in labels if re.search(rf"{asserted}{label}(?!\w)", text)]
    named = [label for label in named if not any(label in each != label for each in named)]
    opening = [label for label in named if re.match(rf"\W*{label}\**[,.]", text)]
    return named[0] if len(named) == 1 else next(iter(opening), None)


def classifier_checks(
    arguments: dict[str, float], truth: str, conversation: Conversation, said: str | None
) -> Checks:
    call, result = conversation.results[-1] if conversation.results else (None, {})
    return {
        "called the tool with the question's numbers": bool(call and call.arguments == arguments),
        "the tool was right": result.get("label") == truth,
        "the answer followed the tool": said is not None and result.get("label") == said,
    }
