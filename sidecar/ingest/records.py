"""Takes in records."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.feedback import own_signals
from sidecar.answers.locks import lock_answer_ids, lock_traces
from sidecar.answers.saving import save_answers
from sidecar.answers.text.purging import erased_records
from sidecar.answers.text.storable import redacted_record
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.erasure import ERASED
from sidecar.domain.errors import ConflictError, ErasedError, InvalidInputError
from sidecar.domain.evidence import Evidence
from sidecar.domain.ids import digest
from sidecar.domain.record import PreparedRecord, Record
from sidecar.domain.turn import Turn
from sidecar.store import answers

Result = str | InvalidInputError | ErasedError


def store_records(tx: Transaction, records: Sequence[Record | PreparedRecord]) -> list[Result]:
    """Give each record's answer id, or the error that kept it out. Repeats change nothing."""
    scored = [_score(tx, record) for record in records]
    lock_traces(tx, (item.turn.trace_id for item in scored))
    lock_answer_ids(tx, (key for item in scored for key in (item.id, item.turn.response_id)))
    stored = {item.id: item for item in answers.lock(tx.connection, {item.id for item in scored})}
    new: dict[str, StoredAnswer] = {}
    erased = erased_records(tx, [item.turn for item in scored], stored)
    fresh = [item.turn for item in scored if item.id not in stored and item.id not in erased]
    refused = own_signals.refused_records(tx, fresh)
    results: list[Result] = []
    for item in scored:
        if item.id in erased:
            results.append(ErasedError(f"the record {item.id!r} is refused: {ERASED}"))
            continue
        if item.id in refused:
            results.append(refused[item.id])
            continue
        first = stored.get(item.id) or new.setdefault(item.id, item)
        same = first.turn.part_ids == item.turn.part_ids
        results.append(item.id if same else _conflict(item.id))
    save_answers(tx, list(new.values()))
    return results


def prepared_record(record: Record, turn: Turn, evidence: Evidence) -> PreparedRecord:
    """A record is its own one part, so that a repeat can be told from a conflict."""
    return PreparedRecord(replace(turn, part_ids=(digest(record),), is_record=True), evidence)


def _score(tx: Transaction, record: Record | PreparedRecord) -> StoredAnswer:
    if isinstance(record, Record):
        record = prepared_record(record, *redacted_record(tx, record))
    return tx.scorer.draft(record.turn, record.evidence, tx.now)


def _conflict(answer_id: str) -> ConflictError:
    return ConflictError(f"the id {answer_id!r} already has an answer with other content")
