"""Leaves a reasoning model's thoughts out: only the visible answer is scored."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from sidecar.domain.chat import Token

_NAMES = "(?:think|thinking|reasoning|thought|seed:think)"
_OPENS = (
    rf"<{_NAMES}>|\[THINK\]|\u25c1think\u25b7|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>"
)
_CLOSES = (
    rf"</{_NAMES}>|\[/THINK\]|\u25c1/think\u25b7|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>(?:final<\|message\|>|(?=commentary))"
)
_TAG = re.compile(f"{_OPENS}|({_CLOSES})")
_CONTROL_TOKEN = re.compile(r"<[|\uff5c].*[|\uff5c]>|</s>|<(?:eos|end_of_turn)>")
# Tokenizers write a space or a line break with signs of their own.
_SPACING = re.compile(r"[\s\u2581\u0120\u010a]+")
_PART_OF_A_CHARACTER = re.compile(r"bytes:|\\x[0-9a-fA-F]{2}|<0x[0-9a-fA-F]{2}>|token_id:\d+")
# Control tokens and stop sequences make the tokens a little longer than the reply.
_SPARE_LENGTH = 32


def visible_text(text: str) -> str:
    if not has_thoughts(text):
        return text.strip()
    return "".join(text[start:end] for start, end in _visible_spans(text)).strip()


def visible_tokens(tokens: Sequence[Token]) -> Sequence[Token]:
    """The tokens that spell some of the visible answer. Tags may be split over several."""
    text = spelled(tokens)
    if not has_thoughts(text):
        return tokens
    spans = [_trimmed(text, start, end) for start, end in _visible_spans(text)]
    return tokens_within(tokens, spans)


def reply_tokens(tokens: Sequence[Token], reply: str | None) -> Sequence[Token] | None:
    """The tokens that spell a reply, whatever marks the thoughts before it.

    None when they cover much more than the reply, and its own cannot be found.
    """
    tokens = visible_tokens(tokens)
    if not reply or spelled(tokens).strip() == reply.strip():
        return tokens
    if not spelled(tokens):
        logprobs = [token.logprob for token in tokens]
        return None if holds_more(reply, logprobs, len(tokens)) else tokens
    texts = [_SPACING.sub("", token.text or "") for token in tokens]
    while texts and _CONTROL_TOKEN.fullmatch(texts[-1]):
        texts.pop()
    text, wanted = "".join(texts), _SPACING.sub("", visible_text(reply))
    start = text.rfind(wanted) if wanted else -1
    if start < 0:
        length = max(len(tokens), len(_PART_OF_A_CHARACTER.sub("", text)))
        return None if holds_more(reply, [token.logprob for token in tokens], length) else tokens
    ends = list(accumulate(map(len, texts)))
    return tokens[
        bisect_right(ends, start) : bisect_right(ends, _end_of(ends, start + len(wanted)))
    ]


def holds_more(reply: str, logprobs: Sequence[float | None], length: int) -> bool:
    """Whether tokens that spell `length` bytes or more are too many for the reply.

    Where all logprobs are equal, it does not matter which of them are its own.
    """
    room = len(reply.encode(errors="replace")) + _SPARE_LENGTH
    return length > room and len(set(logprobs)) > 1


def _end_of(ends: Sequence[int], place: int) -> int:
    """Where the token that holds a place ends. Redaction leaves empty tokens after it."""
    return ends[bisect_left(ends, place)]


def visible_logprobs(tokens: Sequence[Token], reply: str | None) -> tuple[float | None, ...]:
    return tuple([token.logprob for token in reply_tokens(tokens, reply) or ()])


def has_thoughts(text: str) -> bool:
    may_have = "<" in text or "[" in text or "\u25c1" in text
    return may_have and _TAG.search(text) is not None


def spelled(tokens: Sequence[Token]) -> str:
    return "".join([token.text or "" for token in tokens])


def tokens_within(tokens: Sequence[Token], spans: Iterable[tuple[int, int]]) -> list[Token]:
    """The tokens that overlap some ranges of the text that they spell."""
    ends = list(accumulate(len(token.text or "") for token in tokens))
    indices = {
        index
        for start, end in spans
        if start < end
        for index in range(bisect_right(ends, start), bisect_left(ends, end) + 1)
    }
    return [tokens[index] for index in sorted(indices)]


def _visible_spans(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    start: int | None = 0
    for count, tag in enumerate(_TAG.finditer(text)):
        if tag[1] is None:
            if start is not None and start < tag.start():
                spans.append((start, tag.start()))
            start = None
        elif start is None or count == 0:
            # A first tag that closes was opened by the chat template, in the prompt.
            start = tag.end()
    return spans if start is None else [*spans, (start, len(text))]


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end]
    return end - len(piece.lstrip()), start + len(piece.rstrip())
