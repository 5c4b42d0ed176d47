"""What agents and chains were given: the user's question before any template is filled."""

from typing import Any

from sidecar.domain.parsed_span import TracedMessage
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.values import first, sequence, text

# A longer input is a document or a dump of state, and is not worth keeping or parsing.
MAX_INPUT_LENGTH = 8000
# Text-only agents send a tool's result back as a user message.
_OBSERVATIONS = ("Observation:", "<tool_response>")


def question_index(messages: tuple[TracedMessage, ...]) -> int | None:
    """Where the current turn starts: at the last message that the user really wrote."""
    index = len(messages)
    while index:
        index -= 1
        said = messages[index]
        if said.role == "user" and not (index and (said.content or "").startswith(_OBSERVATIONS)):
            return index
    return None


def question_in(value: Any) -> str | None:
    if isinstance(value, dict):
        if len(positional := sequence(value.get("args"))) == 1:
            return question_in(positional[0])
        keys = ("question", "query", "query_str", "input", "inputs", "messages", "prompt", "kwargs")
        return question_in(first(value, *keys))
    if isinstance(value, list):
        messages = read_messages(value)
        index = question_index(messages)
        return None if index is None else messages[index].content
    return (text(value) or None) if isinstance(value, str) and is_short(value) else None


def is_short(value: Any) -> bool:
    return not isinstance(value, str) or len(value) <= MAX_INPUT_LENGTH
