"""Measures answers that are not stored: those of `/v1/score`, and those in files."""

from collections import OrderedDict
from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.conversations.exchanges import with_digests
from sidecar.answers.conversations.sessions import (
    Sessions,
    ended_before,
    refs_to_read,
    with_unread_turn,
)
from sidecar.answers.past.history import History
from sidecar.answers.past.shared_history import SharedHistory
from sidecar.config.history import HistorySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import UnavailableError
from sidecar.domain.turn import Turn
from sidecar.signals import Run
from sidecar.store.conversations import AnswerRef, ref_of
from sidecar.store.database import Database

_SESSION_BYTES = 64 * 2**20  # Of all the sessions of a stream.


def needs_database(history: SharedHistory, drafts: Sequence[StoredAnswer]) -> bool:
    in_session = any(draft.turn.session_id for draft in drafts)
    return in_session or bool(history.recent.outdated({draft.turn.service for draft in drafts}))


def preview(
    history: SharedHistory, database: Database, drafts: Sequence[StoredAnswer]
) -> list[StoredAnswer]:
    """Adds nothing to the history. In an outage, it makes do with what is in memory."""
    alone = [Run(draft.turn, draft.assessment.tools) for draft in drafts]
    drafts = [
        with_digests(replace(draft, arrival=history.next_arrival(draft.received_at)), run)
        for draft, run in zip(drafts, alone, strict=True)
    ]
    pairs = list(zip(map(ref_of, drafts), alone, strict=True))
    sessions = Sessions(history.limits, list({ref.id: ref for ref, _ in pairs}.values()))
    sessions.turns |= {draft.id: draft.turn for draft in drafts}
    if not needs_database(history, drafts) or _read(history, database, sessions, pairs):
        runs = [sessions.run_of(ref, run) for ref, run in pairs]
    else:
        runs = [with_unread_turn(run) if run.turn.session_id else run for run in alone]
    return [history.measure(draft, run).scored for draft, run in zip(drafts, runs, strict=True)]


def _read(
    history: SharedHistory,
    database: Database,
    sessions: Sessions,
    pairs: Sequence[tuple[AnswerRef, Run]],
) -> bool:
    """An app waits for this reply, so it does not wait for a database that is known to be down."""
    if history.in_outage:
        return False
    try:
        with database.read() as connection:
            history.read_usual(connection, {ref.service for ref, _ in pairs})
            sessions.read_around(connection)
            wanted = (each for ref, run in pairs for each in sessions.to_read(ref, run))
            sessions.read_turns(connection, wanted)
    except UnavailableError:
        return False
    return True


class StreamHistory:
    """The past of a stream of answers, in memory alone."""

    def __init__(self, limits: HistorySettings) -> None:
        self._history, self._limits = History(limits), limits
        self._sessions: OrderedDict[tuple[str, str], dict[AnswerRef, Turn]] = OrderedDict()
        self._bytes = 0

    def measure(self, draft: StoredAnswer) -> StoredAnswer:
        turn, run = draft.turn, Run(draft.turn, draft.assessment.tools)
        draft = replace(draft, arrival=self._history.next_arrival(draft.received_at))
        draft = with_digests(draft, run)
        if turn.session_id:
            ref, session = ref_of(draft), self._session(turn.service, turn.session_id)
            before = sorted(each for each in session if each[:2] < ref[:2])
            wanted = (session[each] for each in refs_to_read(before, run, self._limits))
            if earlier := [each for each in wanted if ended_before(each, turn)]:
                run = Run(turn, run.readings, earlier)
            self._keep(session, ref, turn)
        measured = self._history.measure(draft, run)
        self._history.remember(measured, is_new=True)
        return measured.scored

    def _session(self, service: str, session_id: str) -> dict[AnswerRef, Turn]:
        """It becomes the last to be forgotten."""
        session = self._sessions.pop((service, session_id), {})
        return self._sessions.setdefault((service, session_id), session)

    def _keep(self, session: dict[AnswerRef, Turn], ref: AnswerRef, turn: Turn) -> None:
        session[ref] = replace(turn, request=None, partial_request=None)
        self._bytes += ref.size
        if len(session) > self._limits.earlier_turns:
            del session[oldest := min(session)]
            self._bytes -= oldest.size
        while self._bytes > _SESSION_BYTES:
            self._bytes -= sum(each.size for each in self._sessions.popitem(last=False)[1])
