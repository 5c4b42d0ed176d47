"""Leaves a reasoning model's thoughts out: only the visible answer is scored."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from sidecar.domain.chat import Token

_TAG = re.compile(r"<(/?)(?:think|thinking|reasoning)>")


def visible_text(text: str) -> str:
    return "".join(text[start:end] for start, end in _visible_spans(text)).strip()


def visible_tokens(tokens: Sequence[Token]) -> Sequence[Token]:
    """The tokens that spell some of the visible answer. Tags may be split over several."""
    text = spelled(tokens)
    if "<" not in text or not _TAG.search(text):
        return tokens
    spans = [_trimmed(text, start, end) for start, end in _visible_spans(text)]
    return tokens_within(tokens, spans)


def visible_logprobs(tokens: Sequence[Token]) -> tuple[float | None, ...]:
    return tuple([token.logprob for token in visible_tokens(tokens)])


def has_thoughts(text: str) -> bool:
    return "<" in text and _TAG.search(text) is not None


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
        if not tag[1]:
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
