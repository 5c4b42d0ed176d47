"""Measures a batch of answers in their conversations, and revises the stored ones around it.

It waits for no lock. A row that another transaction holds is left for a second look.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import Protocol

from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.answers.conversations.exchanges import with_digests
from sidecar.answers.conversations.reactions import (
    Reaction,
    misplaced_message,
    reacted,
    reaction_of,
    targets_of,
    without_reaction,
)
from sidecar.answers.conversations.sessions import Sessions
from sidecar.answers.past.history import MeasuredRun
from sidecar.config.history import HistorySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.signals import Run, Usual, reweighed
from sidecar.store import answers, conversations
from sidecar.store.conversations import AnswerRef, ref_of

_DISPUTES_SEEN = 4
_TURNS_PASSED = 4

_MeasureNew = Callable[[Sequence[tuple[StoredAnswer, Run]]], Iterable[StoredAnswer]]


class Past(Protocol):
    """A history, or a transaction's way to one."""

    def measure(self, scored: StoredAnswer, run: Run) -> MeasuredRun: ...
    def remember(self, measured: MeasuredRun, is_new: bool) -> None: ...
    def usual(self, service: str) -> Usual: ...
    def note_signals(self, scored: StoredAnswer, is_new: bool = False) -> None: ...


class AnswerBatch:
    """Call `read`, then `measure` for those that need it, and then `finish`."""

    def __init__(self, past: Past, limits: HistorySettings, batch: Sequence[StoredAnswer]) -> None:
        self._past = past
        self._alone: dict[str, Run] = {}
        self._refs: dict[str, AnswerRef] = {}
        self.answers: dict[
            str, StoredAnswer
        ] = {}  # The batch's and the stored ones, as they are now.
        self.stored: dict[
            str, StoredAnswer
        ] = {}  # Those that it locked beside the batch, as they were.
        self.is_whole = True  # False when it had to leave a locked row alone.
        self._hold(batch)
        self._own = list(self._refs.values())
        self._sessions = Sessions(limits, self._own)
        self._targets: dict[str, AnswerRef] = {}
        self._reactions: dict[str, list[Reaction]] = defaultdict(list)  # By source, and by target.
        self._misplaced: set[str] = set()
        self._stale: list[str] = []
        self._unmeasured = set(self._refs)

    def read(
        self, connection: Connection, revised: Collection[str] = (), look_ahead: bool = True
    ) -> None:
        """With `look_ahead`, stored turns that came before their predecessors take part."""
        sessions = self._sessions
        sessions.read_around(connection)
        if look_ahead:
            self._hold(self._lock(connection, self._overtakers(connection, revised)))
        refs = list(self._refs.values())
        self._targets = targets_of(connection, sessions, refs, self._alone)
        passed = {key: self._passed_over(self._refs[key]) for key in self.stored}
        earlier = (sessions.to_read(ref, self._alone[ref.id]) for ref in refs)
        sessions.turns |= {key: scored.turn for key, scored in self.answers.items()}
        sessions.read_turns(connection, chain(self._targets.values(), *passed.values(), *earlier))
        self._find_reactions(connection, passed)

    def measure(self, answer_id: str, is_new: bool) -> None:
        measured = self._past.measure(*self._with_run(answer_id))
        self._past.remember(measured, is_new)
        self._take_measured(measured.scored)

    def measure_together(self, ids: Iterable[str], measure_new: _MeasureNew) -> None:
        """The same as `measure` for each of these new answers."""
        for scored in measure_new([self._with_run(key) for key in ids]):
            self._take_measured(scored)

    def reweigh(self, answer_id: str) -> None:
        """In place of `measure`, for an answer whose text is gone."""
        scored = self.answers[answer_id]
        assessment = reweighed(scored.assessment, self._usual(answer_id))
        self.answers[answer_id] = scored = replace(scored, assessment=assessment)
        self._past.note_signals(scored, is_new=True)
        self._unmeasured.discard(answer_id)

    def missed_turns(self, answer_id: str) -> bool:
        """Whether earlier turns that it needs have been stored since it was measured."""
        ref = self._refs[answer_id]
        return len(self._sessions.before(ref)) > ref.turns_read and self._reads_turns(ref)

    def finish(self) -> None:
        for ref in self._refs.values():
            if ref.id in self._stale and self._reads_turns(ref):
                self.measure(ref.id, is_new=False)
        for reaction in chain.from_iterable(self._reactions.values()):
            self._react(reaction)
        for key in self._misplaced:
            self._revise(without_reaction(self.answers[key], self._usual(key)))

    def left_open(self, answer_id: str) -> bool:
        """Whether its question casts doubt on an answer that was not found."""
        return bool(self._refs[answer_id].disputes) and answer_id not in self._targets

    def fingerprint(self, answer_id: str) -> str:
        return self._sessions.fingerprint(self._refs[answer_id])

    def _with_run(self, answer_id: str) -> tuple[StoredAnswer, Run]:
        ref, alone = self._refs[answer_id], self._alone[answer_id]
        scored = replace(
            self.answers[answer_id],
            turns_read=len(self._sessions.before(ref)),
            borrowed_since=self._sessions.borrowed_since(ref, alone),
        )
        if alone.turn is not scored.turn:
            alone = Run(scored.turn, alone.readings)
        return scored, self._sessions.run_of(ref, alone)

    def _take_measured(self, scored: StoredAnswer) -> None:
        """Reactions are applied as soon as they can be, as if each answer came by itself."""
        self.answers[scored.id] = scored
        self._unmeasured.discard(scored.id)
        for reaction in self._reactions[scored.id]:
            if not self._unmeasured & {reaction.source, reaction.target}:
                self._react(reaction)

    def _hold(self, held: Iterable[StoredAnswer]) -> None:
        for scored in held:
            self._alone[scored.id] = alone = Run(scored.turn, scored.assessment.tools)
            self.answers[scored.id] = with_digests(scored, alone)
            self._refs[scored.id] = ref_of(self.answers[scored.id])

    def _lock(self, connection: Connection, ids: Iterable[str]) -> list[StoredAnswer]:
        wanted = set(ids) - self.answers.keys()
        locked = answers.lock_free(connection, wanted)
        self.is_whole &= len(locked) == len(wanted)
        for scored in locked:
            self.stored[scored.id] = self.answers[scored.id] = scored
        return locked

    def _overtakers(self, connection: Connection, revised: Collection[str]) -> set[str]:
        """Stored answers that follow one of the batch: they may react to it, or rest on it."""
        sessions = self._sessions
        anchors = [(ref, ref.exchange) for ref in self._own if ref.exchange and not ref.session_id]
        found = conversations.around(connection, "disputes", anchors, _DISPUTES_SEEN)
        stale = set()
        for ref in self._own:
            after = sessions.after(ref)
            near = (*sessions.before(ref), *after)
            found += [*after[:1], *(e for e in near if e.disputes and e.disputes == ref.exchange)]
            stale |= {
                each.id
                for each in after
                if ref.id in revised or len(sessions.before(each)) > each.turns_read
            }
        self._stale = list(stale - self._refs.keys())
        return stale | {ref.id for ref in found}

    def _passed_over(self, ref: AnswerRef) -> list[AnswerRef]:
        """The turns to which a stored answer may have seemed to react, before others came."""
        before = self._sessions.before(ref)
        return [each for each in before if each.id not in self._refs or each.id in self.stored][
            -_TURNS_PASSED:
        ]

    def _find_reactions(self, connection: Connection, passed: dict[str, list[AnswerRef]]) -> None:
        turns = self._sessions.turns
        found = [
            reaction
            for source, target in self._targets.items()
            if (reaction := reaction_of(self._alone[source], target.id, self._sessions))
        ]
        claimed = {(each.target, each.message) for each in found}
        misplaced = {
            ref.id
            for source, refs in passed.items()
            for ref in refs
            if (message := misplaced_message(ref, turns[source], self._sessions))
            and (ref.id, message) not in claimed
        }
        found = [e for e in found if e.target in misplaced or not turns[e.target].next_message]
        self._lock(connection, [*misplaced, *(each.target for each in found)])
        self._misplaced = misplaced & self.answers.keys()
        for reaction in found:
            if reaction.target in self.answers:
                self._reactions[reaction.source].append(reaction)
                self._reactions[reaction.target].append(reaction)

    def _reads_turns(self, ref: AnswerRef) -> bool:
        alone = self._alone[ref.id]
        return not alone.turn.text_removed and bool(self._sessions.to_read(ref, alone))

    def _react(self, reaction: Reaction) -> None:
        scored, usual = self.answers[reaction.target], self._usual(reaction.target)
        if scored.id in self._misplaced:
            self._misplaced.remove(scored.id)
            scored = without_reaction(scored, usual)
        self._revise(reacted(scored, reaction, usual))

    def _revise(self, scored: StoredAnswer) -> None:
        if scored is not self.answers[scored.id]:
            self.answers[scored.id] = scored
            self._past.note_signals(scored)

    def _usual(self, answer_id: str) -> Usual:
        return self._past.usual(self.answers[answer_id].turn.service)
