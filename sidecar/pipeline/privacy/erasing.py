"""Carries out a request to erase, in short transactions. Asking again finishes a broken one."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sidecar.domain.erasure import Erased, ErasureRequest, Kind
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.values import canonical_trace_id
from sidecar.pipeline.context import Context, Work
from sidecar.pipeline.privacy.letters import erase_letters
from sidecar.pipeline.privacy.purging import AT_ONCE, Names, forbid, purge
from sidecar.store import erasures, traces
from sidecar.store.database import lock_space

_COLUMNS: dict[Kind, str] = {
    "trace": "trace_id",
    "session": "session_id",
    "answer": "id",
    "response": "response_id",
}


def erase(context: Context, request: ErasureRequest) -> Erased:
    eraser = _Eraser(context)
    trace_ids = sorted(set(map(canonical_trace_id, request.trace_ids)))
    names: Names = {("trace", key) for key in trace_ids}
    names |= {("session", key) for key in request.session_ids}
    names |= {("answer", key) for key in request.answer_ids}
    _refuse_mistaken(context, names)
    eraser.announce(names)
    eraser.erase_traces([*trace_ids, *eraser.staged_in(request.session_ids)])
    eraser.erase_answers("session_id", request.session_ids)
    eraser.erase_answers("id", request.answer_ids)
    eraser.erase_letters([name for _, name in names])
    context.database.empty_log()
    return Erased(**{name: eraser.removed[name, "erasure"] for name in Erased.__struct_fields__})


def _refuse_mistaken(context: Context, names: Names) -> None:
    """An id of the wrong kind would erase nothing, and leave its sender thinking that it had."""
    given = {name for _, name in names}
    # Some viewers show a trace id as a UUID.
    spelt = {name: canonical_trace_id(name.replace("-", "")) for name in given}
    with context.database.read() as connection:
        stored = {
            (kind, name)
            for kind, column in _COLUMNS.items()
            for name in erasures.stored_as(connection, column, {*given, *spelt.values()})
        }
    unasked = stored - names
    for name in sorted(given - {name for _, name in stored & names}):
        for kind, meant in [*((kind, name) for kind in _COLUMNS), ("trace", spelt[name])]:
            if (kind, meant) in unasked:
                way = "its answer" if kind == "response" else f"the {kind} {meant!r}"
                raise InvalidInputError(
                    f"nothing was erased: {name!r} is the id of a stored {kind}; ask to erase {way}"
                )


class _Eraser:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.removed: Counter[tuple[str, str]] = Counter()

    def announce(self, names: Names) -> None:
        """When this returns, every writer that could not see the erasure has committed."""
        with self._work() as work:
            erasures.add(work.connection, names, work.now)
        for space in ("trace", "answer", "letter"):
            with self._work() as work:
                lock_space(work.connection, space)
        with self._work() as work:
            forbid(work, names)

    def staged_in(self, session_ids: Collection[str]) -> Iterator[str]:
        sessions, after = set(session_ids), ""
        while sessions:
            with self._context.database.read() as connection:
                page = erasures.unanswered_traces(connection, after, AT_ONCE)
                staged = traces.load(connection, page)
            if not page:
                return
            for trace in staged.values():
                if any(p.reading and p.reading.session_id in sessions for p in trace.parts):
                    yield trace.trace_id
            after = page[-1]

    def erase_traces(self, trace_ids: list[str]) -> None:
        for start in range(0, len(trace_ids), AT_ONCE):
            with self._work() as work:
                purge(work, trace_ids[start : start + AT_ONCE], ())

    def erase_answers(self, key: str, values: Collection[str]) -> None:
        while values:
            with self._work() as work:
                found = erasures.answers_of(work.connection, key, values, AT_ONCE)
                if not found:
                    return
                purge(work, (), found)

    def erase_letters(self, ids: Collection[str]) -> None:
        after: str | None = ""
        while after is not None:
            with self._work() as work:
                after = erase_letters(work, ids, after)

    @contextmanager
    def _work(self) -> Iterator[Work]:
        with self._context.work() as work:
            yield work
        self.removed += work.changes.removed
