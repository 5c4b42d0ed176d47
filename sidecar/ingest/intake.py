"""The one way in for decoded input, from Kafka and from HTTP."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sidecar.answers.context import Context
from sidecar.answers.feedback import addressing, own_signals
from sidecar.answers.feedback.verdicts import store_labels_and_verdicts
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import (
    AnswerAddress,
    Feedback,
    FeedbackEvent,
    FeedbackResult,
    OwnSignals,
    SentSignals,
)
from sidecar.domain.record import MAX_BATCH, PreparedRecord, Record
from sidecar.ingest.evaluations import (
    read_any_feedback,
    read_evaluations,
    read_signals,
    stamped,
    time_given,
)
from sidecar.ingest.records import store_records
from sidecar.ingest.staging import store_parts
from sidecar.parsing.records import is_langfuse_score
from sidecar.traces import Payload

T = TypeVar("T")

_NOT_A_LABEL = "taken as a signal, not a label: its name is not one of [feedback] evaluation_names"


class FeedbackMessage(Struct, frozen=True):
    """Parsed but unchecked feedback. `given_at` and `offset` order it among other messages."""

    items: list[Any]
    given_at: datetime
    offset: int = 0


def accept_payloads(context: Context, payloads: Sequence[Payload]) -> list[list[str]]:
    """Store all that can be stored. Gives, for each payload, a reason for each refused item."""
    refusals = [list(payload.rejected) for payload in payloads]
    evaluations = _read_evaluations(context, payloads, refusals)
    held = _hold_signals(context, payloads, [item for _, item in evaluations])
    too_large = store_parts(context, (part for payload in payloads for part in payload.parts))
    for payload, reasons in zip(payloads, refusals, strict=True) if too_large else ():
        reasons += [str(too_large[p.trace_id]) for p in payload.parts if p.trace_id in too_large]
    context.arrivals.note(payloads, context.clock())

    records: list[tuple[int, Record | PreparedRecord]] = []
    for index, payload in enumerate(payloads):
        records += [(index, record) for record in payload.records + payload.prepared]
    for chunk in _chunks(records):
        with context.transaction() as tx:
            stored = store_records(tx, [record for _, record in chunk])
        for (index, _), result in zip(chunk, stored, strict=True):
            if isinstance(result, InvalidInputError):
                refusals[index].append(str(result))

    for targets in _chunks(held):
        with context.transaction() as tx:
            addressing.lock_addresses(tx, targets)
            own_signals.join_waiting(tx, {address.target for address in targets})
    results = store_judgements(context, [item for _, item in evaluations])
    for (index, _), outcome in zip(evaluations, results, strict=True):
        if outcome.fault:
            refusals[index].append(outcome.fault)
    return refusals


def accept_feedback(
    context: Context, messages: Sequence[FeedbackMessage], source: str
) -> list[list[FeedbackResult]]:
    """Gives a result for each item of each message. One bad item does not harm the others."""
    names = context.settings.feedback.evaluation_names
    return _accept(context, messages, source, lambda item: read_any_feedback(item, names))


def accept_signals(context: Context, message: FeedbackMessage) -> list[FeedbackResult]:
    """As `accept_feedback`, but nothing here can become a label."""
    return _accept(context, [message], "api", read_signals)[0]


def _accept(
    context: Context,
    messages: Sequence[FeedbackMessage],
    source: str,
    read: Callable[[Any], Feedback | OwnSignals],
) -> list[list[FeedbackResult]]:
    found: list[FeedbackEvent | SentSignals | FeedbackResult] = []
    for message in messages:
        for index, item in enumerate(message.items):
            position = message.offset * MAX_BATCH + index
            given_at = time_given(item, message.given_at)
            try:
                found.append(stamped(read(item), source, given_at, position))
            except InvalidInputError as error:
                found.append(FeedbackResult("rejected", reason=str(error)))
    outcomes = zip(found, store_judgements(context, found), strict=True)
    return [[_explained(item, *next(outcomes)) for item in each.items] for each in messages]


def _explained(item: Any, read: object, result: FeedbackResult) -> FeedbackResult:
    """Whoever forgot to list a score's name would else think that it had become a label."""
    unlisted = isinstance(read, SentSignals) and is_langfuse_score(item)
    return replace(result, reason=_NOT_A_LABEL) if unlisted and not result.reason else result


def _read_evaluations(
    context: Context, payloads: Sequence[Payload], refusals: list[list[str]]
) -> list[tuple[int, FeedbackEvent | SentSignals]]:
    names, now = context.settings.feedback.evaluation_names, context.clock()
    found: list[tuple[int, FeedbackEvent | SentSignals]] = []
    for index, payload in enumerate(payloads):
        read, problems = read_evaluations(payload.evaluations, names, now)
        found += [(index, item) for item in read]
        refusals[index] += problems
    return found


def _hold_signals(
    context: Context,
    payloads: Sequence[Payload],
    evaluations: Sequence[FeedbackEvent | SentSignals],
) -> list[AnswerAddress]:
    """Signals that come with their trace are stored before it. Gives their addresses."""
    signals = [each for each in evaluations if isinstance(each, SentSignals)]
    if not signals:
        return []
    arriving = {
        key
        for payload in payloads
        for part in payload.parts
        if part.reading and part.reading.call
        for key in (part.trace_id, part.reading.call.response_id)
    }
    early = [each for each in signals if each.address.target in arriving]
    for chunk in _chunks(early):
        with context.transaction() as tx:
            own_signals.hold(tx, chunk)
    return [each.address for each in early]


def store_judgements(
    context: Context, items: Sequence[FeedbackEvent | SentSignals | FeedbackResult]
) -> list[FeedbackResult]:
    """An item that is a result already stays as it is."""
    of_labels: list[FeedbackResult] = []
    for statements in _chunks([item for item in items if isinstance(item, FeedbackEvent)]):
        with context.transaction() as tx:
            of_labels += store_labels_and_verdicts(tx, statements)
    of_signals: list[FeedbackResult] = []
    for sent in _chunks([item for item in items if isinstance(item, SentSignals)]):
        with context.transaction() as tx:
            of_signals += own_signals.store_signals(tx, sent)
    results = {FeedbackEvent: iter(of_labels), SentSignals: iter(of_signals)}
    return [
        item if isinstance(item, FeedbackResult) else next(results[type(item)]) for item in items
    ]


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + MAX_BATCH] for start in range(0, len(items), MAX_BATCH))
