"""Carries out a request to erase, in short transactions. Asking again finishes a broken one."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from sidecar.domain.erasure import PERSONAL, Erased, ErasureRequest, Kind, Names, of_kind
from sidecar.pipeline.context import Context, Work
from sidecar.pipeline.privacy.copies import erase_copies
from sidecar.pipeline.privacy.letters import erase_letter, letters_holding
from sidecar.pipeline.privacy.purging import AT_ONCE, forbid, purge
from sidecar.pipeline.privacy.surveying import refuse_mistaken, survey, unknown_ids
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
    eraser.announce()
    eraser.erase_traces(sorted(of_kind(names, "trace")))
    for kind in PERSONAL:
        eraser.erase_sightings(kind, of_kind(names, kind))
    eraser.erase_answers("session_id", of_kind(names, "session"))
    eraser.erase_answers("id", of_kind(names, "answer"))
    unknown -= eraser.erase_letters()
    with context.database.read() as connection:  # Other replicas follow at their next refresh.
        context.history.prepare(connection, (), context.clock())
    context.database.empty_log()
    counts: dict[str, Any] = {name: eraser.removed[name, "erasure"] for name in _COUNTED}
    return Erased(**counts, not_found=tuple(sorted(unknown)))


class _Eraser:
    def __init__(self, context: Context, names: Names) -> None:
        self._context, self._names = context, names
        self.removed: Counter[tuple[str, str]] = Counter()

    def announce(self) -> None:
        """When this returns, every writer that could not see the erasure has committed."""
        with self._work() as work:
            erasures.add(work.connection, self._names, work.now)
        for space in ("trace", "answer", "letter"):
            with self._work() as work:
                lock_space(work.connection, space)
        with self._work() as work:
            forbid(work, self._names)

    def erase_traces(self, trace_ids: list[str]) -> None:
        for start in range(0, len(trace_ids), AT_ONCE):
            with self._work() as work:
                self._purge(work, trace_ids[start : start + AT_ONCE], ())

    def erase_sightings(self, kind: Kind, ids: Collection[str]) -> None:
        while ids:
            with self._work() as work:
                found = subjects.targets_of(work.connection, kind, ids, AT_ONCE)
                if not found:
                    return
                self._purge(work, of_kind(found, "trace"), of_kind(found, "answer"))
                subjects.forget(work.connection, found)

    def erase_answers(self, key: str, values: Collection[str]) -> None:
        while values:
            with self._work() as work:
                found = erasures.answers_of(work.connection, key, values, AT_ONCE)
                if not found:
                    return
                self._purge(work, (), found)

    def erase_letters(self) -> set[str]:
        """Gives the ids that were found in them."""
        ids, found = {name for _, name in self._names}, set()
        for key, held in letters_holding(self._context.database, ids):
            found |= held
            with self._work() as work:
                erase_letter(work, key)
        return found

    def _purge(self, work: Work, trace_ids: Collection[str], answer_ids: Collection[str]) -> None:
        gone = purge(work, trace_ids, answer_ids)
        # The rest of an erased session goes whole.
        erase_copies(work, [s for s in gone if ("session", s.turn.session_id) not in self._names])

    @contextmanager
    def _work(self) -> Iterator[Work]:
        with self._context.work() as work:
            yield work
        self.removed += work.changes.removed
