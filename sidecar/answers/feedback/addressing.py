"""Finds the answer that a label or a signal names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from sidecar.answers.context import Transaction
from sidecar.answers.locks import lock_answer_ids, lock_traces
from sidecar.answers.text.purging import erased_feedback
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.erasure import ERASED
from sidecar.domain.errors import UnavailableError
from sidecar.domain.feedback import AnswerAddress, FeedbackEvent, FeedbackResult
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.turn import Turn
from sidecar.store import answers, links, traces
from sidecar.store.traces import StagedTrace

# The columns of `answers` in which each kind of target is looked up, in order.
COLUMNS = {
    "answer_id": ("id",),
    "response_id": ("response_id",),
    "trace_id": ("trace_id",),
    "id": ("id", "response_id", "trace_id"),
}
_CANDIDATES_SHOWN = 50
_TRACE_ID_LENGTH = 32
_UNASSEMBLED = ""  # In place of the id of an answer that a call may yet become.


def lock_addressed(
    tx: Transaction, addresses: Sequence[AnswerAddress]
) -> tuple[list[FeedbackResult], dict[str, StoredAnswer]]:
    """Where each address leads, and those answers, locked."""
    lock_addresses(tx, addresses)
    results = resolve(tx, addresses)
    answer_ids = {result.answer_id for result in results if result.answer_id}
    locked = {scored.id: scored for scored in answers.lock(tx.connection, answer_ids)}
    if len(locked) < len(answer_ids):
        raise UnavailableError("an answer was being revised; send it again")
    pairs = list(zip(addresses, results, strict=True))
    gone = erased(tx, [address for address, result in pairs if result.status == "pending"])
    refusal = FeedbackResult("rejected", reason=ERASED)
    return [refusal if address in gone else result for address, result in pairs], locked


def lock_addresses(tx: Transaction, addresses: Sequence[AnswerAddress]) -> None:
    """With these held, an answer that is being stored elsewhere is either seen here or sees us."""
    lock_traces(tx, _targets(addresses, "trace_id"))
    lock_answer_ids(tx, _targets(addresses, "id") | _targets(addresses, "response_id"))


def erased(tx: Transaction, addresses: Iterable[AnswerAddress]) -> set[AnswerAddress]:
    blank = [
        FeedbackEvent(**address._asdict(), correct=None, source="", given_at=tx.now)
        for address in addresses
    ]
    return {statement.address for statement in erased_feedback(tx, blank)}


def ids_of(turns: Iterable[Turn]) -> set[str]:
    return {key for turn in turns for key in (turn.id, turn.trace_id, turn.response_id) if key}


def as_written(targets: Collection[str]) -> set[str]:
    """An `id` waits as it was written, since only a trace id may change its case."""
    return {*targets, *(each.upper() for each in targets if len(each) == _TRACE_ID_LENGTH)}


def resolve(
    tx: Transaction, addresses: Sequence[AnswerAddress], arriving: Sequence[Turn] = ()
) -> list[FeedbackResult]:
    """`arriving` are turns that this transaction is about to store."""
    found = {
        column: answers.ids_by(tx.connection, column, _targets(addresses, column))
        for column in COLUMNS["id"]
    }
    for column, ids in found.items():
        for turn in arriving:
            if key := getattr(turn, column):
                ids.setdefault(key, set()).add(turn.id)
    trace_ids = _targets(addresses, "trace_id") & found["trace_id"].keys()
    spans = _Spans(tx, trace_ids, addresses, arriving)

    def candidates(address: AnswerAddress) -> set[str]:
        for column in COLUMNS[address.target_kind]:
            target = _target(address, column)
            if ids := found[column].get(target):
                return spans.narrow(target, address.span_id, ids) if column == "trace_id" else ids
        return set()

    aliases = [key for key, ids in found["id"].items() if key not in ids]
    replaced = links.replaced(tx.connection, aliases)
    return [
        _of_replaced(replaced[address.target])
        if address.target in replaced and "id" in COLUMNS[address.target_kind]
        else _result(address, candidates(address))
        for address in addresses
    ]


class _Spans:
    """Tells which of a trace's answers a span is about."""

    def __init__(
        self,
        tx: Transaction,
        trace_ids: Collection[str],
        addresses: Sequence[AnswerAddress],
        arriving: Sequence[Turn],
    ) -> None:
        self._staged = traces.load(tx.connection, trace_ids, with_text=False)
        named = _targets([each for each in addresses if each.span_id], "trace_id")
        wanted = [key for key in trace_ids if key in named or key in self._staged]
        self._holders = answers.holders(tx.connection, wanted) if wanted else {}
        for turn in arriving:
            self._holders |= {(turn.trace_id or "", part): turn.id for part in turn.part_ids}
        self._near = {key: _nearest(trace, self._holders) for key, trace in self._staged.items()}

    def narrow(self, trace_id: str, span_id: str | None, of_trace: set[str]) -> set[str]:
        """Empty while it may be about a turn that is under way, though an earlier one is stored."""
        if holder := self._holders.get((trace_id, span_id or "")):
            return {holder}
        if (trace := self._staged.get(trace_id)) is None:
            return of_trace
        near = self._near[trace_id]
        if span_id and span_id not in near and not any(part.root for part in trace.parts):
            return set()
        ids = near.get(span_id or "") or of_trace.union(*near.values())
        return set() if _UNASSEMBLED in ids and len(ids) <= 2 else ids - {_UNASSEMBLED}


def _nearest(trace: StagedTrace, holders: Mapping[tuple[str, str], str]) -> dict[str, set[str]]:
    """For each span, the answers below it, or else those below its nearest ancestor with any."""
    parents = {part.id: part.parent_id for part in trace.parts}
    below: dict[str, set[str]] = defaultdict(set)
    for part in trace.parts:
        answer_id = holders.get((trace.trace_id, part.id))
        if answer_id is None and trace.waiting and part.reading and part.reading.call:
            answer_id = _UNASSEMBLED
        span: str | None = part.id
        while answer_id is not None and span and answer_id not in below[span]:
            below[span].add(answer_id)
            span = parents.get(span)
    near = dict(below)
    for start in parents:
        path: set[str] = set()
        span = start
        while span and span not in near and span not in path:
            path.add(span)
            span = parents.get(span)
        near |= dict.fromkeys(path & parents.keys(), near.get(span or "", set()))
    return near


def _targets(addresses: Iterable[AnswerAddress], column: str) -> set[str]:
    return {_target(each, column) for each in addresses if column in COLUMNS[each.target_kind]}


def _target(address: AnswerAddress, column: str) -> str:
    return canonical_trace_id(address.target) if column == "trace_id" else address.target


def _of_replaced(answer_id: str) -> FeedbackResult:
    reason = f"late spans showed that this reply was not the answer; judge {answer_id} instead"
    return FeedbackResult("rejected", reason=reason, candidates=(answer_id,))


def _result(address: AnswerAddress, candidates: set[str]) -> FeedbackResult:
    shown = sorted(candidates)[:_CANDIDATES_SHOWN]
    if len(shown) > 1:
        reason = f"{address.target} has {len(candidates)} answers; send one of their ids"
        return FeedbackResult("rejected", reason=reason, candidates=tuple(shown))
    return FeedbackResult("applied", shown[0]) if shown else FeedbackResult("pending")
