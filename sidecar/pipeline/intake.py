"""The one way in for decoded input, from Kafka and from HTTP."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import FeedbackResult, Statement, statement_of
from sidecar.domain.record import MAX_BATCH
from sidecar.pipeline.assembly import store_parts
from sidecar.pipeline.context import Context
from sidecar.pipeline.evaluations import read_any_feedback, statements_of
from sidecar.pipeline.labelling import store_feedback
from sidecar.pipeline.records import store_records
from sidecar.traces import Payload

T = TypeVar("T")


class FeedbackMessage(Struct, frozen=True):
    """Parsed but unchecked feedback. `given_at` and `offset` order it among other messages."""

    items: list[Any]
    given_at: datetime
    offset: int = 0


def accept_payloads(context: Context, payloads: Sequence[Payload]) -> list[list[str]]:
    """Store all that can be stored. Gives, for each payload, a reason for each refused item."""
    refusals = [list(payload.rejected) for payload in payloads]
    too_large = store_parts(context, (part for payload in payloads for part in payload.parts))
    for payload, reasons in zip(payloads, refusals, strict=True) if too_large else ():
        reasons += [str(too_large[p.trace_id]) for p in payload.parts if p.trace_id in too_large]

    records = [(index, record) for index, item in enumerate(payloads) for record in item.records]
    for chunk in _chunks(records):
        with context.work() as work:
            stored = store_records(work, [record for _, record in chunk])
        for (index, _), result in zip(chunk, stored, strict=True):
            if isinstance(result, InvalidInputError):
                refusals[index].append(str(result))

    _accept_evaluations(context, payloads, refusals)
    return refusals


def accept_feedback(
    context: Context, messages: Sequence[FeedbackMessage], source: str
) -> list[list[FeedbackResult]]:
    """Gives a result for each item of each message. One bad item does not harm the others."""
    names = context.settings.feedback.evaluation_names
    read: list[Statement | FeedbackResult] = []
    for message in messages:
        for index, item in enumerate(message.items):
            position = message.offset * MAX_BATCH + index
            try:
                feedback = read_any_feedback(item, names)
                read.append(statement_of(feedback, source, message.given_at, position))
            except InvalidInputError as error:
                read.append(FeedbackResult("rejected", reason=str(error)))
    stored = _store(context, [item for item in read if isinstance(item, Statement)])
    results = iter([next(stored) if isinstance(item, Statement) else item for item in read])
    return [[next(results) for _ in message.items] for message in messages]


def _accept_evaluations(
    context: Context, payloads: Sequence[Payload], refusals: list[list[str]]
) -> None:
    names, now = context.settings.feedback.evaluation_names, context.clock()
    found: list[tuple[int, Statement]] = []
    for index, payload in enumerate(payloads):
        statements, problems = statements_of(payload.evaluations, names, now)
        found += [(index, statement) for statement in statements]
        refusals[index] += problems
    results = _store(context, [statement for _, statement in found])
    for (index, _), result in zip(found, results, strict=True):
        if result.fault:
            refusals[index].append(result.fault)


def _store(context: Context, statements: Sequence[Statement]) -> Iterator[FeedbackResult]:
    results: list[FeedbackResult] = []
    for chunk in _chunks(statements):
        with context.work() as work:
            results += store_feedback(work, chunk)
    return iter(results)


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + MAX_BATCH] for start in range(0, len(items), MAX_BATCH))
