"""Narrows an unforeseen error down to its trace or record, so that the rest are stored."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from sidecar.answers.context import Context
from sidecar.answers.dead_letters.storing import describe_fault, store_dead_letters
from sidecar.answers.text.storable import redacted_parts
from sidecar.domain.errors import UnavailableError
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.ingest.intake import accept_payloads
from sidecar.store.dead_letters import DeadLetter
from sidecar.traces import Payload

log = logging.getLogger(__name__)


def accept_export(context: Context, payload: Payload) -> list[str]:
    """Gives a reason for each refused item. A trace that we fail on becomes a dead letter.

    An exporter does not send again what was rejected, so nobody else has that trace.
    """
    return _accept(context, payload, lambda parts, why: _set_aside(context, parts, why))


def accept_message(context: Context, payload: Payload) -> list[str]:
    """The same for a Kafka message, which its caller keeps whole if anything is refused."""
    return _accept(context, payload, lambda parts, why: None)


def _accept(
    context: Context, payload: Payload, set_aside: Callable[[list[ParsedSpan], str], None]
) -> list[str]:
    def attempt(pieces: Sequence[Payload]) -> list[str]:
        try:
            return [reason for reasons in accept_payloads(context, pieces) for reason in reasons]
        except UnavailableError:
            raise
        except Exception as error:
            if len(pieces) == 1:
                return give_up(pieces[0], error)
        half = len(pieces) // 2
        return attempt(pieces[:half]) + attempt(pieces[half:])

    def give_up(piece: Payload, error: Exception) -> list[str]:
        what = f"trace {piece.parts[0].trace_id}" if piece.parts else "a record or an evaluation"
        log.exception("failed on %s", what)
        reason = f"{what}: {describe_fault(error)}"
        if piece.parts:
            set_aside(piece.parts, reason)
        return [reason] * max(len(piece.parts), 1)

    pieces = _pieces(payload)
    return payload.rejected + (attempt(pieces) if pieces else [])


def _pieces(payload: Payload) -> list[Payload]:
    """The smallest that can be stored by themselves."""
    by_trace: dict[str, list[ParsedSpan]] = defaultdict(list)
    for part in payload.parts:
        by_trace[part.trace_id].append(part)
    return [
        *(Payload(parts=parts) for parts in by_trace.values()),
        *(Payload(records=[record]) for record in payload.records),
        *(Payload(evaluations=[evaluation]) for evaluation in payload.evaluations),
    ]


def _set_aside(context: Context, parts: list[ParsedSpan], reason: str) -> None:
    try:
        staged = msgspec.json.encode(list(redacted_parts(context, parts)))
    except Exception:
        log.exception("cannot keep that trace as a dead letter")
        return
    with context.transaction() as tx:
        store_dead_letters(tx, [DeadLetter(reason, staged, tx.now)])
