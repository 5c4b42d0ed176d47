"""Stores freshly assembled turns: as new answers, or in the place of those that they revise."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.feedback import labelling, own_signals
from sidecar.answers.locks import lock_answer_ids
from sidecar.answers.reconciling import Reconciler
from sidecar.answers.saving import save_answers
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import Evidence
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.store import answers, feedback, jobs, links, past_runs
from sidecar.store.stripping import repeated_erased, without_prompt
from sidecar.traces import with_ids
from sidecar.traces.outline import outline_of
from sidecar.traces.packing import SpanPack

_NO_EVIDENCE = Evidence()


class AssembledTrace(Struct, frozen=True):
    trace_id: str
    parts: Sequence[ParsedSpan]
    turns: list[Turn]
    finished_pack: SpanPack | None  # Set if its answer may stand in for its spans.
    updated_at: datetime


class AnswerChanges:
    """Locks the related answers and works out what becomes of them. `save` then writes that."""

    def __init__(self, tx: Transaction, assembled: Sequence[AssembledTrace], closing: bool) -> None:
        self.stored = _lock_related(tx, assembled, closing) if assembled else {}
        self.outlined: set[str] = set()  # The traces whose answer now stands in for their spans.
        self._tx = tx
        self._traces: dict[str | None, AssembledTrace] = {t.trace_id: t for t in assembled}
        self._revised: list[StoredAnswer] = []
        self._extended: list[StoredAnswer] = []  # Only their ids or their outline change.
        self._reconciler = Reconciler(scored.turn for scored in self.stored.values())
        for trace in assembled:
            self._reconciler.add_trace(trace.trace_id, trace.turns, trace.parts, closing)
        new = []
        for turn in self._reconciler.current.values():
            if old := self.stored.get(turn.id):
                self._change(old, turn)
            else:
                new.append(self._outlined(turn))
        self._new = [tx.scorer.draft(turn, _NO_EVIDENCE, tx.now) for turn in new]

    @property
    def displaced(self) -> list[StoredAnswer]:
        """The answers that stood in for other traces than these, and no longer will."""
        current, merged = self._reconciler.current, self._reconciler.merged
        return [
            old
            for key, old in self.stored.items()
            if old.turn.outline and old.turn.trace_id not in self._traces
            if key in merged or current.get(key, old.turn).trace_id != old.turn.trace_id
        ]

    def save(self) -> None:
        tx, reconciler = self._tx, self._reconciler
        answers.save(tx.connection, self._extended)
        save_answers(tx, sorted(self._new, key=lambda each: each.time), self._revised)
        links.add_calls(tx.connection, (scored.turn for scored in (*self._new, *self._revised)))
        for scored in self._revised:
            if scored.id in reconciler.replaced:
                labelling.set_aside(tx, scored.id)
                labelling.relabel(tx, [scored.id])
        for extra in reconciler.merged.keys() & self.stored.keys():
            _merge(tx, self.stored[extra], reconciler.merged[extra], extra in reconciler.replaced)
        for trace_id, answer_id in reconciler.twin_traces.items():
            answers.alias(tx.connection, "trace_id", trace_id, answer_id)
            labelling.join_waiting(tx, [trace_id])

    def _change(self, old: StoredAnswer, fresh: Turn) -> None:
        turn = with_ids(_carried_over(old.turn, fresh), [old.turn])
        if old.turn.text_removed or _is_replay(self._tx, old, turn):
            if (identified := with_ids(old.turn, [turn])) != old.turn:
                self._extended.append(replace(old, turn=identified))
            return
        turn = self._outlined(turn)
        if not _same(replace(old.turn, part_ids=turn.part_ids, outline=turn.outline), turn):
            self._revised.append(_revised(self._tx, old, turn))
        elif old.turn.part_ids != turn.part_ids or turn.trace_id in self.outlined:
            self._extended.append(replace(old, turn=turn))

    def _outlined(self, turn: Turn) -> Turn:
        trace = self._traces.get(turn.trace_id)
        if not (trace and trace.finished_pack and len(trace.turns) == 1):
            return turn
        if trace.turns[0].part_ids != turn.part_ids:  # An answer from before it was closed.
            return turn
        if outline := outline_of(trace.finished_pack, turn, trace.updated_at):
            self.outlined.add(trace.trace_id)
        return replace(turn, outline=outline or b"")


def _lock_related(
    tx: Transaction, assembled: Sequence[AssembledTrace], closing: bool
) -> dict[str, StoredAnswer]:
    turns = [turn for trace in assembled for turn in trace.turns]
    lock_answer_ids(tx, (key for turn in turns for key in (turn.id, turn.response_id)))
    related = answers.related(tx.connection, turns) if turns else set()
    related |= links.linked_answer_ids(tx.connection, [t for t in turns if t.replied or closing])
    # What comes after a trace was closed may still give its answers an id.
    turnless = [trace.trace_id for trace in assembled if not trace.turns]
    related = related.union(*answers.ids_by(tx.connection, "trace_id", turnless).values())
    return {scored.id: scored for scored in answers.lock(tx.connection, related)}


def _carried_over(stored: Turn, rebuilt: Turn) -> Turn:
    """No span holds the user's reaction, or the signals that were sent later."""
    added = {k: v for k, v in rebuilt.own_signals.items() if k not in stored.own_signals}
    if repeated_erased(stored):
        rebuilt = without_prompt(rebuilt)  # Spans that come again would bring that turn back.
    return replace(
        rebuilt, next_message=stored.next_message, own_signals=stored.own_signals | added
    )


def _merge(tx: Transaction, extra: StoredAnswer, kept: str, replaced: bool) -> None:
    """A label belongs to the text that was labelled, so those of a replaced reply stop counting."""
    jobs.cancel(tx.connection, [extra.id])
    answers.merge(tx.connection, extra, into=kept)
    tx.changes.to_write_back.append(extra.id)  # Its scores are withdrawn.
    past_runs.forget(tx.connection, [extra.id], tx.now)
    if replaced:
        labelling.set_aside(tx, extra.id)
        links.mark_replaced(tx.connection, extra.id, kept)
    feedback.move(tx.connection, extra.id, kept)
    own_signals.carry_over(tx, extra.id, kept)
    labelling.relabel(tx, [kept])


def _is_replay(tx: Transaction, old: StoredAnswer, turn: Turn) -> bool:
    """A closed trace that comes again may lack spans that link the others, and differ for that."""
    ingest = tx.settings.ingest
    closed = tx.now - old.received_at >= ingest.revision_window - ingest.idle_timeout
    final = (tx.importing and old.turn.replied >= turn.replied) or (closed and old.turn.replied)
    return final and not set(old.turn.part_ids) < set(turn.part_ids)


def _revised(tx: Transaction, old: StoredAnswer, turn: Turn) -> StoredAnswer:
    """Samples and votes still hold when the calls that they replayed are the same."""
    same_calls = _same((old.turn.request, old.turn.call_request), (turn.request, turn.call_request))
    evidence = old.evidence if same_calls else Evidence()
    before, after = ((each.answer, each.tools, each.steps) for each in (old.turn, turn))
    if not _same(before, after):  # These name steps, and the judge has read the reply.
        evidence = replace(evidence, step_votes=(), judgement=None)
    return tx.scorer.rescore(replace(old, turn=turn, revision=old.revision + 1), evidence)


def _same(stored: object, fresh: object) -> bool:
    """Compared as stored, where a tuple inside a tool's result has become a list."""
    return msgspec.json.encode(stored) == msgspec.json.encode(fresh)
