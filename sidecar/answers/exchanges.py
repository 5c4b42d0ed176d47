"""Digests of a question with its reply. They link turns that have no session id."""

import re

from sidecar.domain.chat import Message
from sidecar.domain.patterns import MARK
from sidecar.domain.turn import Turn
from sidecar.domain.values import digest

# A redacted value may have another number in the next turn.
_NUMBERED = re.compile(rf"({re.escape(MARK)}\w+) \d+]")


def number_of(*values: str) -> int:
    """A digest that fits a BIGINT column, and is never 0."""
    return int(digest(*values)[:15], 16) + 1


def exchange_of(service: str, question: str | None, reply: str | None) -> int | None:
    if not question or not reply:
        return None
    return number_of(service, *(_NUMBERED.sub(r"\1]", text.strip()) for text in (question, reply)))


def messages_before(turn: Turn) -> tuple[Message, ...]:
    """The messages of its final call that belong to earlier turns."""
    request = turn.request or turn.partial_request
    messages = request.messages if request else ()
    asked = [index for index, message in enumerate(messages) if message.role == "user"]
    own = [index for index in asked if messages[index].content == turn.question]
    return messages[: (own or asked or [0])[-1]]


def texts_before(turn: Turn) -> list[tuple[str, str]]:
    """The question and the reply of each earlier turn in its messages, oldest first."""
    texts, question, reply = [], None, None
    for message in (*messages_before(turn), Message("user")):
        if message.role == "user":
            if question and reply:
                texts.append((question, reply))
            question, reply = message.content, None
        elif message.role == "assistant" and message.content:
            reply = message.content
    return texts


def exchanges_before(turn: Turn) -> list[int]:
    return list(filter(None, (exchange_of(turn.service, *each) for each in texts_before(turn))))
