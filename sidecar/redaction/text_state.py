"""Whether an answer's text is still as it came."""

import msgspec

from sidecar.domain.turn import TextState, Turn
from sidecar.redaction.patterns import MARK

REDACTED_REPLAY = (
    "the replay saw redacted text, so the model did not get the prompt that was served"
)

_MARK = MARK.encode()


def text_state(turn: Turn) -> TextState:
    """Of the texts that an answer shows, which leaves out its request."""
    if turn.text_removed:
        return "removed"
    return "redacted" if _is_marked(turn.question, turn.answer, turn.tools) else "whole"


def replays_redacted(turn: Turn) -> bool:
    return _is_marked(turn.question, turn.request, turn.call_request)


def _is_marked(*values: object) -> bool:
    return _MARK in msgspec.json.encode(values)
