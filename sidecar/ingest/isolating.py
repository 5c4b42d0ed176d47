"""Narrows an unforeseen error down to its trace or record, so that the rest are stored."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sidecar.answers.context import Context
from sidecar.answers.dead_letters.storing import describe_fault, store_dead_letters
from sidecar.answers.text.storable import redacted_parts
from sidecar.domain.errors import UnavailableError
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.ingest.intake import accept_payloads
from sidecar.store.dead_letters import DeadLetter
from sidecar.traces import Payload
from sidecar.traces.packing import Packer, as_document

log = logging.getLogger(__name__)


def accept_slices(context: Context, slices: Iterable[Payload], keep_failed: bool) -> list[str]:
    """Gives a reason for each refused item. With `keep_failed`, a trace that we fail on is kept.

    An exporter does not send again what was rejected, so nobody else has that trace. A Kafka
    message, on the other hand, becomes a dead letter whole.
    """
    return [reason for each in slices for reason in _accept(context, each, keep_failed)]


def _accept(context: Context, payload: Payload, keep_failed: bool) -> list[str]:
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
        if piece.parts and keep_failed:
            _set_aside(context, piece.parts, reason)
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
        *([Payload(sources=payload.sources)] if payload.sources else []),
        *(Payload(records=[record]) for record in payload.records),
        *(Payload(prepared=[record]) for record in payload.prepared),
        *(Payload(evaluations=[evaluation]) for evaluation in payload.evaluations),
    ]


def _set_aside(context: Context, parts: list[ParsedSpan], reason: str) -> None:
    try:
        staged = as_document(Packer().add(redacted_parts(context, parts)).pack)
    except Exception:
        log.exception("cannot keep that trace as a dead letter")
        return
    with context.transaction() as tx:
        store_dead_letters(tx, [DeadLetter(reason, staged, tx.now)])
