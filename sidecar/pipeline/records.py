"""Takes in records."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.domain.erasure import ERASED
from sidecar.domain.errors import ConflictError, ErasedError, InvalidInputError
from sidecar.domain.record import Record
from sidecar.domain.values import digest
from sidecar.pipeline import own_signals, privacy
from sidecar.pipeline.context import Work
from sidecar.pipeline.locks import lock_answer_ids, lock_traces
from sidecar.pipeline.publishing import publish
from sidecar.store import answers

Result = str | InvalidInputError | ErasedError


def store_records(work: Work, records: Sequence[Record]) -> list[Result]:
    """Give each record's answer id, or the error that kept it out. Repeats change nothing."""
    scored = [_score(work, record) for record in records]
    lock_traces(work, (item.turn.trace_id for item in scored))
    lock_answer_ids(work, (key for item in scored for key in (item.id, item.turn.response_id)))
    stored = {item.id: item for item in answers.lock(work.connection, {item.id for item in scored})}
    new: dict[str, Scored] = {}
    erased = privacy.erased_records(work, [item.turn for item in scored], stored)
    fresh = [item.turn for item in scored if item.id not in stored and item.id not in erased]
    refused = own_signals.refused_records(work, fresh)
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
    publish(work, list(new.values()))
    return results


def _score(work: Work, record: Record) -> Scored:
    """A record is its own one part, so that a repeat can be told from a conflict."""
    turn, evidence = privacy.redacted_record(work, record)
    turn = replace(turn, part_ids=(digest(record),), is_record=True)
    return work.scorer.draft(turn, evidence, work.now)


def _conflict(answer_id: str) -> ConflictError:
    return ConflictError(f"the id {answer_id!r} already has an answer with other content")
