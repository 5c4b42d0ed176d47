"""One model call that two instrumentors put in two traces."""

import re
from datetime import timedelta

from sidecar.domain.turn import Turn

# Both spans end with the same response. A cache that replays an id later is another answer.
_CLOSE = timedelta(seconds=10)
# A shorter id is a counter, or one of the few that some local servers draw from.
_UNIQUE_LENGTH = 20
_BARE_MODEL = re.compile(r"^.*/|[-@:](?:latest|[\d-]{4,})$")


def same_call(a: Turn, b: Turn) -> bool:
    if not a.response_id or a.response_id != b.response_id:
        return False
    if a.library == b.library or a.trace_id == b.trace_id or None in (a.library, b.library):
        return False
    if a.answer is not None and b.answer is not None and a.answer != b.answer:
        return False
    if a.time and b.time and abs(a.time - b.time) > _CLOSE:
        return False
    if not _may_share_question(a, b):
        return False
    # A gateway, or a library with a tracer of its own, reports under another service's name.
    if len(a.response_id) >= _UNIQUE_LENGTH and a.service != b.service:
        return a.question is not None and b.question is not None and _may_share_model(a, b)
    return a.service == b.service and _may_share_model(a, b)


def richer(a: Turn, b: Turn) -> Turn:
    """The one to keep, whichever is given first."""
    return max(a, b, key=_richness)


def _may_share_question(a: Turn, b: Turn) -> bool:
    """A framework knows the question alone, where the client's library sees the filled template."""
    if a.question is None or b.question is None or a.question == b.question:
        return True
    ours, theirs = _last_user_message(a), _last_user_message(b)
    if ours is not None and theirs is not None:
        return ours == theirs
    return a.question in b.question or b.question in a.question


def _last_user_message(turn: Turn) -> str | None:
    messages = reversed(turn.request.messages) if turn.request else ()
    return next((message.content for message in messages if message.role == "user"), None)


def _may_share_model(a: Turn, b: Turn) -> bool:
    """Libraries add a provider in front of a model's name, and responses a date after it."""
    ours, theirs = (
        {_BARE_MODEL.sub("", name) for name in (turn.model, turn.request_model) if name}
        for turn in (a, b)
    )
    return not ours or not theirs or not ours.isdisjoint(theirs)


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
