"""What is sent out about a flagged answer."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from sidecar.domain.answer import Scored
from sidecar.domain.scores import Stage

Channel = Literal["kafka", "webhook"]

CHANNELS: tuple[Channel, ...] = ("kafka", "webhook")


class Notice(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An answer as it was when it was flagged. The last three fields are added on delivery."""

    id: str
    trace_id: str | None
    time: datetime
    service: str
    model: str | None
    flag_reasons: tuple[str, ...]
    stage_in_doubt: Stage | None
    scores: dict[str, float | None]
    p_correct: float | None
    url: str | None = None
    question: str | None = None
    answer: str | None = None


def notice_of(scored: Scored) -> Notice:
    return Notice(
        id=scored.id,
        trace_id=scored.turn.trace_id,
        time=scored.time,
        service=scored.turn.service,
        model=scored.turn.model,
        flag_reasons=scored.verdict.flag_reasons,
        stage_in_doubt=scored.verdict.stage_in_doubt,
        scores=scored.assessment.measures(),
        p_correct=scored.verdict.p_correct,
    )
