"""Lays the tokens' probabilities over the text of a reply."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sidecar.domain.chat import Token

# A token is shaded one step darker for each of these that its probability is below.
LEVELS = (0.8, 0.5, 0.2)

# Servers write -9999 and the like for a logprob that they do not have.
_LOWEST_REAL_LOGPROB = -1000
_ROUNDING = 1e-3
_MOST_SKIPPED = 16


@dataclass(frozen=True)
class ShadedText:
    text: str
    probability: float | None = None

    @property
    def level(self) -> int:
        known = self.probability
        return 0 if known is None else sum(known < limit for limit in LEVELS)


def probability_of(token: Token) -> float | None:
    if token.logprob is None or not _LOWEST_REAL_LOGPROB < token.logprob <= _ROUNDING:
        return None
    return min(1.0, math.exp(token.logprob))


def shade(reply: str, tokens: Sequence[Token]) -> list[ShadedText]:
    """The pieces always spell the reply itself, whatever the tokens say."""
    pieces, done = [], 0
    for start, end, token in _places(reply, tokens):
        piece = ShadedText(reply[start:end], probability_of(token))
        if piece.level:
            pieces += [ShadedText(reply[done:start]), piece]
            done = end
    return [piece for piece in (*pieces, ShadedText(reply[done:])) if piece.text]


def _places(reply: str, tokens: Sequence[Token]) -> Iterator[tuple[int, int, Token]]:
    """Where each token is in the reply. One that holds part of a character has no place."""
    position = 0
    for token in _after_thinking(reply, tokens):
        text = (token.text or "").strip()
        start = reply.find(text, position, position + len(text) + _MOST_SKIPPED) if text else -1
        if start >= 0:
            position = start + len(text)
            yield start, position, token
        while position < len(reply) and reply[position].isspace():
            position += 1


def _after_thinking(reply: str, tokens: Sequence[Token]) -> Sequence[Token]:
    """Logprobs may also cover reasoning that the reply leaves out."""
    hidden = "".join(token.text or "" for token in tokens).rfind(reply.strip())
    for index, token in enumerate(tokens):
        hidden -= len(token.text or "")
        if hidden < 0:
            return tokens[index:]
    return ()
