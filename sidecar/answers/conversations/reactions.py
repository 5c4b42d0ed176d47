"""Finds the answer on which a turn's question casts doubt, and revises it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.answers.conversations.exchanges import exchanges_before
from sidecar.answers.conversations.sessions import Sessions, ended_before
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.turn import Turn
from sidecar.signals import Run, Usual, reweighed, with_reaction
from sidecar.signals.reaction import casts_doubt
from sidecar.signals.wording import worded
from sidecar.store import conversations
from sidecar.store.conversations import AnswerRef

_MESSAGE_LENGTH = 2000  # How much of the user's message the earlier answer keeps.
_LONGEST_PAUSE = timedelta(days=1)  # Between two turns that only their text links.
_LONGEST_DELAY = timedelta(minutes=5)  # By which a turn with no time may be overtaken.
_TURNS_COMPARED = 20


class Reaction(NamedTuple):
    target: str  # The answer that the user reacted to.
    source: str  # The answer whose question is the reaction.
    message: str
    exchange: tuple[str, str] | None  # The target's question and reply, as the source has them.


class Exchanges:
    """The answers with no session id that have some exchanges: stored ones, and a batch's own."""

    def __init__(
        self,
        connection: Connection,
        wanted: Iterable[tuple[AnswerRef, int]],
        batch: Iterable[AnswerRef] = (),
    ) -> None:
        # Two on each side tell one from several.
        stored = conversations.around(connection, "exchange", wanted, 2)
        self._refs: dict[int | None, list[AnswerRef]] = defaultdict(list)
        for ref in {each.id: each for each in (*stored, *batch)}.values():
            if ref.session_id is None:
                self._refs[ref.exchange].append(ref)

    def candidates(self, ref: AnswerRef, exchange: int) -> list[AnswerRef]:
        """Those before it. With none, those after it: its time may only be that of its receipt."""
        near = [
            each
            for each in self._refs.get(exchange, ())
            if each.id != ref.id and -_LONGEST_DELAY <= ref.time - each.time <= _LONGEST_PAUSE
        ]
        return [each for each in near if each[:3] < ref[:3]] or near


def targets_of(
    connection: Connection, sessions: Sessions, refs: Sequence[AnswerRef], alone: Mapping[str, Run]
) -> dict[str, AnswerRef]:
    """For each answer whose question may be a reaction, the answer that it follows."""
    exchanges = Exchanges(connection, [(ref, ref.disputes) for ref in refs if ref.disputes], refs)
    found = {ref.id: _target(ref, alone[ref.id], sessions, exchanges) for ref in refs}
    return {source: target for source, target in found.items() if target}


def reaction_of(source: Run, target: str, sessions: Sessions) -> Reaction | None:
    """The target's turn has been read."""
    earlier, message = sessions.turns.get(target), _message(source.turn)
    if earlier is None or not earlier.replied or not ended_before(earlier, source.turn):
        return None
    if source.previous_exchange or casts_doubt(earlier, message):
        return Reaction(target, source.turn.id, message, source.previous_exchange)
    return None


def misplaced_message(ref: AnswerRef, source: Turn, sessions: Sessions) -> str | None:
    """The source's question, if this answer has it as its reaction though other turns followed."""
    turn, after = sessions.turns.get(ref.id), sessions.after(ref)
    following = sessions.turns.get(after[0].id) if after else None
    if not (turn and following) or any(e.disputes and e.disputes == ref.exchange for e in after):
        return None
    is_misplaced = _message(source) == turn.next_message != _message(following)
    return turn.next_message if is_misplaced else None


def reacted(scored: StoredAnswer, reaction: Reaction, usual: Usual) -> StoredAnswer:
    """An answer takes one reaction. If its own text is gone, it keeps none of the user's."""
    turn = read = replace(scored.turn, next_message=reaction.message)
    if reaction.exchange:
        read = replace(turn, question=reaction.exchange[0], answer=reaction.exchange[1])
    assessment = with_reaction(scored.assessment, Run(read, scored.assessment.tools), usual)
    if assessment is scored.assessment:
        return scored
    if not turn.text_removed:
        return replace(scored, turn=turn, assessment=assessment)
    findings = tuple(replace(each, quote=None, detail=None) for each in assessment.findings)
    return replace(scored, assessment=replace(assessment, findings=findings))


def without_reaction(scored: StoredAnswer, usual: Usual) -> StoredAnswer:
    """For a reaction that proves to be to a turn which came between the two."""
    old = scored.assessment
    names = {worded(each).signal for each in old.findings if each.turns_ago < 0}
    assessment = replace(
        old,
        signals={name: value - (name in names) for name, value in old.signals.items()},
        findings=tuple(each for each in old.findings if each.turns_ago >= 0),
    )
    turn = replace(scored.turn, next_message=None)
    return replace(scored, turn=turn, assessment=reweighed(assessment, usual))


def _message(turn: Turn) -> str:
    return (turn.question or "")[:_MESSAGE_LENGTH]


def _target(
    ref: AnswerRef, alone: Run, sessions: Sessions, exchanges: Exchanges
) -> AnswerRef | None:
    before = sessions.before(ref)
    if not alone.previous_exchange:
        return before[-1] if before and alone.turn.question else None
    if not ref.disputes:
        return None
    for each in (*reversed(before), *sessions.after(ref)):
        if each.exchange == ref.disputes:
            return each
    # An app may reword its history, so the turn before will do, unless it is known to be older.
    if before and before[-1].exchange not in exchanges_before(alone, _TURNS_COMPARED):
        return before[-1]
    candidates = exchanges.candidates(ref, ref.disputes)
    return candidates[0] if len(candidates) == 1 else None
