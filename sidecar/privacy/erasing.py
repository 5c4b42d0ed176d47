"""Carries out a request to erase, in short transactions. Asking again finishes a broken one."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from sidecar.answers.context import Context, Transaction
from sidecar.answers.dead_letters.payloads import dead_letters_holding, erase_dead_letter
from sidecar.answers.text.purging import AT_ONCE, purge, record_erased_ids
from sidecar.domain.erasure import PERSONAL, Erased, ErasureRequest, Kind, Names, of_kind
from sidecar.privacy.copies import erase_copies
from sidecar.privacy.dry_run import refuse_mistaken, survey, unknown_ids
from sidecar.privacy.expiring_text import delete_unused_text
from sidecar.store import erasures, subjects
from sidecar.store.database import lock_space

_COUNTED = ("answers", "labels", "staged_traces", "dead_letters")


def erase(context: Context, request: ErasureRequest) -> Erased:
    names = request.names()
    refuse_mistaken(context.database, names)
    if request.dry_run:
        return survey(context.database, names)
    unknown = unknown_ids(context.database, names)
    eraser = _Eraser(context, names)
    eraser.bar_ids()
    eraser.erase_traces(sorted(of_kind(names, "trace")))
    for kind in PERSONAL:
        eraser.erase_subjects(kind, of_kind(names, kind))
    eraser.erase_answers("session_id", of_kind(names, "session"))
    eraser.erase_answers("id", of_kind(names, "answer"))
    unknown -= eraser.erase_letters()
    eraser.erase_shared_text()
    with context.database.read() as connection:  # Other replicas follow at their next refresh.
        context.history.prepare(connection, (), context.clock())
    context.database.empty_log()
    counts: dict[str, Any] = {name: eraser.removed[name, "erasure"] for name in _COUNTED}
    return Erased(**counts, not_found=tuple(sorted(unknown)))


class _Eraser:
    def __init__(self, context: Context, names: Names) -> None:
        self._context, self._names = context, names
        self.removed: Counter[tuple[str, str]] = Counter()

    def bar_ids(self) -> None:
        """When this returns, every writer that could not see the erasure has committed."""
        with self._tx() as tx:
            erasures.add(tx.connection, self._names, tx.now)
        for space in ("trace", "answer", "letter"):
            with self._tx() as tx:
                lock_space(tx.connection, space)
        with self._tx() as tx:
            record_erased_ids(tx, self._names)

    def erase_traces(self, trace_ids: list[str]) -> None:
        for start in range(0, len(trace_ids), AT_ONCE):
            with self._tx() as tx:
                self._purge(tx, trace_ids[start : start + AT_ONCE], ())

    def erase_subjects(self, kind: Kind, ids: Collection[str]) -> None:
        while ids:
            with self._tx() as tx:
                found = subjects.targets_of(tx.connection, kind, ids, AT_ONCE)
                if not found:
                    return
                self._purge(tx, of_kind(found, "trace"), of_kind(found, "answer"))
                subjects.forget(tx.connection, found)

    def erase_answers(self, key: str, values: Collection[str]) -> None:
        while values:
            with self._tx() as tx:
                found = erasures.answers_of(tx.connection, key, values, AT_ONCE)
                if not found:
                    return
                self._purge(tx, (), found)

    def erase_letters(self) -> set[str]:
        """Gives the ids that were found in them."""
        ids, found = {name for _, name in self._names}, set()
        for key, held in dead_letters_holding(self._context.database, ids):
            found |= held
            with self._tx() as tx:
                erase_dead_letter(tx, key)
        return found

    def erase_shared_text(self) -> None:
        """What only the erased answers and the removed prompts held."""
        more = True
        while more:
            with self._tx() as tx:
                more = delete_unused_text(tx)

    def _purge(
        self, tx: Transaction, trace_ids: Collection[str], answer_ids: Collection[str]
    ) -> None:
        gone = purge(tx, trace_ids, answer_ids)
        # The rest of an erased session goes whole.
        erase_copies(tx, [s for s in gone if ("session", s.turn.session_id) not in self._names])

    @contextmanager
    def _tx(self) -> Iterator[Transaction]:
        with self._context.transaction() as tx:
            yield tx
        self.removed += tx.changes.removed
