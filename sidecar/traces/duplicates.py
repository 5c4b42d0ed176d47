"""One model call that two instrumentors put in two traces."""

from datetime import timedelta

from sidecar.domain.turn import Turn

# Both spans end with the same response. A cache that replays an id later is another answer.
_CLOSE = timedelta(seconds=10)


def same_call(a: Turn, b: Turn) -> bool:
    if not a.response_id or a.response_id != b.response_id:
        return False
    if a.library == b.library or a.trace_id == b.trace_id or None in (a.library, b.library):
        return False
    if a.answer is not None and b.answer is not None and a.answer != b.answer:
        return False
    return a.time is None or b.time is None or abs(a.time - b.time) <= _CLOSE


def richer(a: Turn, b: Turn) -> Turn:
    """The one to keep, whichever is given first."""
    return max(a, b, key=_richness)


def _richness(turn: Turn) -> tuple[bool, bool, bool, int, int, float, str]:
    # A framework's span ends after the client's, and its trace holds the tools.
    end = turn.time.timestamp() if turn.time else 0.0
    return (
        turn.replied,
        turn.answer is not None,
        turn.tokens is not None,
        len(turn.tools),
        len(turn.part_ids),
        end,
        turn.id,
    )
