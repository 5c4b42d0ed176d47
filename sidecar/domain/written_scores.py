"""What is written back about an answer to the tools that hold its trace."""

from datetime import datetime

from msgspec import Struct

DOUBT, FLAGGED, FINDING = NAMES = ("sidecar.doubt", "sidecar.flagged", "sidecar.finding")


class ScoreTarget(Struct, frozen=True, omit_defaults=True):
    """What scores are attached to. `span_id` is that of the model call which gave the reply."""

    time: datetime
    trace_id: str | None = None
    span_id: str | None = None
    response_id: str | None = None
    environment: str | None = None


class WrittenScore(Struct, frozen=True):
    name: str
    value: float | None = None
    label: str | None = None
    explanation: str | None = None


class WrittenScores(Struct, frozen=True):
    """The scores of one answer. `version` rises each time that they change."""

    answer_id: str
    target: ScoreTarget
    version: int
    scores: tuple[WrittenScore, ...]
    url: str | None = None
    withdrawn: bool = False  # The target proved not to be the answer.


def withdrawal(answer_id: str, target: ScoreTarget, version: int) -> WrittenScores:
    scores = tuple(WrittenScore(name, label="superseded") for name in NAMES)
    return WrittenScores(answer_id, target, version, scores, withdrawn=True)
