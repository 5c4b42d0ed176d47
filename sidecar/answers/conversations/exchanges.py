"""Digests of a question with its reply. They link turns that have no session id."""

import re

from msgspec.structs import replace

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.ids import digest
from sidecar.domain.turn import Turn
from sidecar.redaction.patterns import MARK
from sidecar.signals import Run
from sidecar.signals.reaction import casts_doubt

# A redacted value may have another number in the next turn.
_NUMBERED = re.compile(rf"({re.escape(MARK)}\w+) \d+]")


def number_of(*values: str) -> int:
    """A digest that fits a BIGINT column, and is never 0."""
    return int(digest(*values)[:15], 16) + 1


def with_digests(scored: StoredAnswer, run: Run) -> StoredAnswer:
    """`run` is its turn alone, with no stored turns."""
    turn, disputes = scored.turn, None
    if turn.text_removed:
        return scored
    if turn.question and (previous := run.previous_exchange):
        earlier = Turn(id="", service=turn.service, question=previous[0], answer=previous[1])
        disputes = _digest(turn.service, *previous) if casts_doubt(earlier, turn.question) else None
    own = _digest(turn.service, run.last.question, run.last.reply)
    return replace(scored, exchange=own, disputes=disputes)


def exchanges_before(run: Run, most: int) -> list[int]:
    """Those of its last earlier turns, oldest first."""
    service, earlier = run.turn.service, run.turns[-most - 1 : -1]
    return list(filter(None, (_digest(service, each.question, each.reply) for each in earlier)))


def _digest(service: str, question: str, reply: str) -> int | None:
    if not question or not reply:
        return None
    return number_of(service, *(_NUMBERED.sub(r"\1]", text.strip()) for text in (question, reply)))
