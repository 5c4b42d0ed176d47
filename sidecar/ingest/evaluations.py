"""Reads judgements of other tools: as labels under the names that are listed, else as signals."""

import math
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import (
    Evaluation,
    Feedback,
    FeedbackEvent,
    OwnSignals,
    SentSignals,
    address_of,
    event_of,
)
from sidecar.domain.labels import AUTOMATED, EVALUATION
from sidecar.domain.written_scores import NAMES
from sidecar.parsing.records import is_langfuse_score, read_feedback
from sidecar.signals.own import check_signals
from sidecar.traces.rows.langfuse import EVALUATORS

# `sidecar.sdk` puts this before a name, so that no setting can make a label of it.
_SIGNAL_PREFIX = "sidecar.signal."
_EPOCH = datetime.fromtimestamp(0, UTC)
_WORDS = {
    **dict.fromkeys(("correct", "right", "true", "yes", "pass", "passed", "thumbs_up"), True),
    **dict.fromkeys(("incorrect", "wrong", "false", "no", "fail", "failed", "thumbs_down"), False),
}
# These pairs do not say whether an answer was right, so they can only be signals.
_BINARY = _WORDS | {
    **dict.fromkeys(("relevant", "factual", "faithful", "grounded", "toxic"), True),
    **dict.fromkeys(("not_relevant", "irrelevant", "unrelated", "hallucinated"), False),
    **dict.fromkeys(("unfaithful", "ungrounded", "non_toxic"), False),
}


class LangfuseScore(Struct, frozen=True, rename="camel"):
    """A score as Langfuse's public API takes or gives it."""

    name: str
    value: float | bool | str | None = None
    string_value: str | None = None
    data_type: str | None = None
    trace_id: str | None = None
    observation_id: str | None = None
    session_id: str | None = None
    comment: str | None = None
    source: str | None = None
    author_user_id: str | None = None


def read_any_feedback(value: Any, names: Collection[str]) -> Feedback | OwnSignals:
    """Our own feedback object, one of signals, or a Langfuse score."""
    if is_langfuse_score(value):
        return _read_score(value, names)
    if isinstance(value, dict) and "signals" in value and "correct" not in value:
        return read_signals(value)
    return read_feedback(value)


def time_given(value: Any, sent_at: datetime) -> datetime:
    """A Langfuse score counts from its own time, so that scores can be copied in any order."""
    stated = is_langfuse_score(value) and (value.get("updatedAt") or value.get("timestamp"))
    if not stated:
        return sent_at
    try:
        time: datetime = msgspec.convert(stated, Annotated[datetime, Meta(tz=True)])
    except msgspec.ValidationError:
        return sent_at
    return time if _EPOCH < time < sent_at else sent_at


def read_signals(value: Any) -> OwnSignals:
    """Check one cleaned JSON value, in which NaN and the infinities have become null."""
    given = value.get("signals") if isinstance(value, dict) else None
    for name, number in given.items() if isinstance(given, dict) else ():
        if type(number) not in (int, float):
            raise InvalidInputError(f"the signal {name[:80]!r} is not a finite number")
    try:
        own = msgspec.convert(value, OwnSignals)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not valid signals: {error}") from None
    check_signals(own.signals)
    return own


def stamped(
    given: Feedback | OwnSignals, source: str, given_at: datetime, position: int
) -> FeedbackEvent | SentSignals:
    if isinstance(given, Feedback):
        return event_of(given, source, given_at, position)
    return SentSignals(address_of(given), given.signals, given_at, position)


def read_evaluations(
    evaluations: Iterable[Evaluation], names: Collection[str], now: datetime
) -> tuple[list[FeedbackEvent | SentSignals], list[str]]:
    """Labels and signals, and a reason for each evaluation that is refused.

    One that only names a category is passed over, like any other event that says nothing to us.
    """
    read, problems = [], []
    # Our own scores may come back through a Collector.
    for evaluation in (each for each in evaluations if each.name not in NAMES):
        time = _EPOCH + timedelta(microseconds=evaluation.time_ns // 1000)
        try:
            if given := _judgement(evaluation, names):
                read.append(stamped(given, "evaluation", time if _EPOCH < time < now else now, 0))
        except InvalidInputError as error:
            problems.append(str(error))
    return read, problems


def _read_score(value: Any, names: Collection[str]) -> Feedback | OwnSignals:
    try:
        score = msgspec.convert(value, LangfuseScore)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not a valid Langfuse score: {error}") from None
    if score.name in NAMES:
        raise InvalidInputError(f"the score {score.name!r} is the sidecar's own, and is not read")
    # A category's number is its place in a list, or 0 where there is no list.
    number = None if score.data_type == "CATEGORICAL" else score.value
    evaluation = Evaluation(
        name=score.name,
        value=None if number is None or isinstance(number, str) else float(number),
        label=score.value if isinstance(score.value, str) else score.string_value,
        explanation=score.comment,
        author=score.author_user_id,
        trace_id=score.trace_id,
        span_id=score.observation_id,
        session_id=score.session_id,
        evaluator=EVALUATORS.get(score.source or ""),
    )
    given = _judgement(evaluation, names)
    if given is None:
        raise InvalidInputError(
            f"the score {score.name[:100]!r} is not one of [feedback] evaluation_names, and a "
            'signal needs a finite number, or one of a pair such as "pass" and "fail"'
        )
    return given


def _judgement(evaluation: Evaluation, names: Collection[str]) -> Feedback | OwnSignals | None:
    ids = {key: getattr(evaluation, key) or None for key in ("response_id", "trace_id", "span_id")}
    word = "_".join((evaluation.label or "").lower().replace("-", " ").split())
    if evaluation.name in names and not evaluation.name.startswith(_SIGNAL_PREFIX):
        label = {
            "correct": _meaning(evaluation, word),
            "reviewer": _reviewer(evaluation)[:200],
            "comment": (evaluation.explanation or "")[:10_000] or None,
            "session_id": evaluation.session_id or None,
        }
        return read_feedback(ids | label)
    value = evaluation.value
    if word and (value is None or math.isnan(value)):
        value = _BINARY.get(word)
    if value is None:
        return None
    name = evaluation.name.removeprefix(_SIGNAL_PREFIX)
    return read_signals(ids | {"signals": {name: float(value)}})


def _reviewer(evaluation: Evaluation) -> str:
    """The name also gives its rank among the reviewers."""
    kind = (evaluation.evaluator or "custom").lower()
    if kind == "human":
        return ":".join(filter(None, ("annotation", evaluation.name, evaluation.author)))
    return (EVALUATION if kind == "custom" else AUTOMATED) + evaluation.name


def _meaning(evaluation: Evaluation, word: str) -> bool:
    """A grade such as 0.7 is not a label, and no cut-off is guessed."""
    if word in _WORDS:
        return _WORDS[word]
    if evaluation.value in (0, 1):
        return evaluation.value == 1
    raise InvalidInputError(
        f"the evaluation {evaluation.name!r} needs the value 0 or 1, or a label such as "
        f'"correct" or "incorrect"; it has value {evaluation.value} and label {word[:50]!r}'
    )
