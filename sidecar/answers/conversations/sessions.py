"""The turns around a batch of answers in their sessions: stored ones, and the batch's own."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from sidecar.config.history import HistorySettings
from sidecar.domain.ids import digest
from sidecar.domain.turn import Turn
from sidecar.signals import Run
from sidecar.store import conversations
from sidecar.store.conversations import AnswerRef

# A turn with no text makes some signals null, which one from long ago is not worth.
_STILL_IN_MIND = timedelta(days=1)


class Sessions:
    """Two queries serve a batch: `read_around` for the places, and `read_turns` for the text."""

    def __init__(self, limits: HistorySettings, batch: Sequence[AnswerRef]) -> None:
        self.turns: dict[str, Turn] = {}
        self._limits, self._batch = limits, [ref for ref in batch if ref.session_id]
        self._sessions: dict[tuple[str, str | None], list[AnswerRef]] = defaultdict(list)
        self._add(self._batch)

    def read_around(self, connection: Connection) -> None:
        anchors = [(ref, None) for ref in self._batch]
        # A stored anchor is one of its own results.
        found = conversations.around(
            connection, "session_id", anchors, self._limits.earlier_turns + 1
        )
        own = {ref.id for ref in self._batch}
        self._add(ref for ref in found if ref.id not in own)

    def read_turns(self, connection: Connection, wanted: Iterable[AnswerRef]) -> None:
        self.turns |= conversations.turns(connection, {ref.id for ref in wanted} - set(self.turns))

    def before(self, ref: AnswerRef) -> list[AnswerRef]:
        session, place = self._place(ref)
        return session[max(place - self._limits.earlier_turns, 0) : place]

    def after(self, ref: AnswerRef) -> list[AnswerRef]:
        session, place = self._place(ref)
        return session[place + 1 : place + 1 + self._limits.earlier_turns]

    def fingerprint(self, ref: AnswerRef) -> str:
        return digest([each.id for each in (*self.before(ref), *self.after(ref))])

    def to_read(self, ref: AnswerRef, alone: Run) -> list[AnswerRef]:
        return refs_to_read(self.before(ref), alone, self._limits)

    def borrowed_since(self, ref: AnswerRef, alone: Run) -> datetime | None:
        """When the oldest text that `run_of` adds was received."""
        read = ((each, self.turns.get(each.id)) for each in self.to_read(ref, alone))
        return min(
            (e.received_at for e, turn in read if turn and not turn.text_removed), default=None
        )

    def run_of(self, ref: AnswerRef, alone: Run) -> Run:
        """`alone` with the earlier turns that its own messages leave out."""
        wanted = self.to_read(ref, alone)
        if not wanted and _lacks_turns(self.before(ref), alone):
            return with_unread_turn(alone)  # The turn before is too large.
        earlier = [
            turn
            for each in wanted
            if (turn := self.turns.get(each.id))
            and not (turn.text_removed and ref.time - each.time > _STILL_IN_MIND)
            and ended_before(turn, alone.turn)
        ]
        return Run(alone.turn, alone.readings, earlier) if earlier else alone

    def _add(self, refs: Iterable[AnswerRef]) -> None:
        for ref in refs:
            self._sessions[ref.service, ref.session_id].append(ref)
        for session in self._sessions.values():
            session.sort(key=lambda each: each[:3])

    def _place(self, ref: AnswerRef) -> tuple[list[AnswerRef], int]:
        session = self._sessions.get((ref.service, ref.session_id), [])
        return session, bisect_left(session, ref[:3], key=lambda each: each[:3])


def with_unread_turn(alone: Run) -> Run:
    """A turn that could not be read may hold any value, so none is called unsupported."""
    if holds_earlier_calls(alone):
        return alone
    unread = Turn(id="", service=alone.turn.service, text_removed=True)
    return Run(alone.turn, alone.readings, [unread])


def holds_earlier_calls(alone: Run) -> bool:
    """If its own messages do, it needs no stored turns."""
    return any(turn.calls for turn in alone.turns[:-1])


def ended_before(earlier: Turn, turn: Turn) -> bool:
    """False for calls that ran side by side, and for a part of the turn that was stored apart."""
    began = next((step.start for step in turn.steps if step.start), None)
    return not (began and earlier.time and began < earlier.time)


def refs_to_read(
    before: Sequence[AnswerRef], alone: Run, limits: HistorySettings
) -> list[AnswerRef]:
    """The newest earlier turns that fit the limits, or none if the run's messages hold them."""
    if not _lacks_turns(before, alone):
        return []
    kept, room = [], limits.earlier_bytes
    for ref in reversed(before[-limits.earlier_turns :]):
        if (room := room - ref.size) < 0:
            break
        kept.append(ref)
    return kept[::-1]


def _lacks_turns(before: Sequence[AnswerRef], alone: Run) -> bool:
    has_more = len(before) >= len(alone.turns) or any(ref.tool for ref in before)
    return has_more and not holds_earlier_calls(alone)
