"""Reads judgements of other tools as feedback, only under the names that the settings list."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import (
    Evaluation,
    Feedback,
    Statement,
    read_feedback,
    statement_of,
)

_EPOCH = datetime.fromtimestamp(0, UTC)
_WORDS = {
    **dict.fromkeys(("correct", "right", "true", "yes", "pass", "passed", "thumbs_up"), True),
    **dict.fromkeys(("incorrect", "wrong", "false", "no", "fail", "failed", "thumbs_down"), False),
}


class LangfuseScore(Struct, frozen=True, rename="camel"):
    """The body of Langfuse's `POST /api/public/scores`."""

    name: str
    value: float | bool | str
    trace_id: str | None = None
    observation_id: str | None = None
    comment: str | None = None


def read_any_feedback(value: Any, names: Collection[str]) -> Feedback:
    """Our own feedback object, or a Langfuse score."""
    if not (isinstance(value, dict) and "name" in value and "correct" not in value):
        return read_feedback(value)
    try:
        score = msgspec.convert(value, LangfuseScore)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid Langfuse score: {error}") from None
    if score.name not in names:
        raise InvalidInputError(
            f"the score {score.name[:100]!r} is not one of [feedback] evaluation_names"
        )
    evaluation = Evaluation(
        name=score.name,
        value=None if isinstance(score.value, str) else float(score.value),
        label=score.value if isinstance(score.value, str) else None,
        explanation=score.comment,
        trace_id=score.trace_id,
        span_id=score.observation_id,
    )
    return _feedback_of(evaluation)


def statements_of(
    evaluations: Iterable[Evaluation], names: Collection[str], now: datetime
) -> tuple[list[Statement], list[str]]:
    """The evaluations that are feedback, and a reason for each one that cannot be read."""
    statements, problems = [], []
    for evaluation in (evaluation for evaluation in evaluations if evaluation.name in names):
        stamped = _EPOCH + timedelta(microseconds=evaluation.time_ns // 1000)
        given_at = stamped if _EPOCH < stamped < now else now
        try:
            statements.append(statement_of(_feedback_of(evaluation), "evaluation", given_at, 0))
        except InvalidInputError as error:
            problems.append(str(error))
    return statements, problems


def _feedback_of(evaluation: Evaluation) -> Feedback:
    fields = {
        "correct": _meaning(evaluation),
        "response_id": evaluation.response_id,
        "trace_id": evaluation.trace_id,
        "span_id": evaluation.span_id,
        "reviewer": f"evaluation:{evaluation.name}",
        "comment": evaluation.explanation and evaluation.explanation[:10_000],
    }
    return read_feedback({name: value for name, value in fields.items() if value != ""})


def _meaning(evaluation: Evaluation) -> bool:
    """A grade such as 0.7 is not a label, and no cut-off is guessed."""
    word = (evaluation.label or "").strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    if evaluation.value in (0, 1):
        return evaluation.value == 1
    raise InvalidInputError(
        f"the evaluation {evaluation.name!r} needs the value 0 or 1, or a label such as "
        f'"correct" or "incorrect"; it has value {evaluation.value} and label {word[:50]!r}'
    )
