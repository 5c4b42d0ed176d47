"""Finds the start that several requests share, so that a provider reads it once."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest
from sidecar.domain.ids import digest
from sidecar.providers.meter import prompt_tokens
from sidecar.providers.model import Prompt

# No provider caches less than this.
_FEWEST_TOKENS = 512


def shared_starts(prompts: Sequence[Prompt]) -> list[int | None]:
    """For each prompt, how many messages are worth caching with its tools, or None.

    Writing to a cache can cost extra, so what is sent only once is not marked.
    """
    starts = [_digests(prompt.request) for prompt in prompts]
    uses: Counter[str] = Counter()
    for prompt, own in zip(prompts, starts, strict=True):
        uses.update(dict.fromkeys(own, prompt.n))
    shared = [sum(uses[start] > 1 for start in own) - 1 for own in starts]
    return [_worth_caching(p.request, count) for p, count in zip(prompts, shared, strict=True)]


def cache_key(chat: ChatRequest, count: int) -> str:
    return digest(digest(chat.tools), chat.messages[:count])


def _digests(chat: ChatRequest) -> list[str]:
    """Of the tools alone, then with each further message."""
    return list(accumulate(chat.messages, digest, initial=digest(chat.tools)))


def _worth_caching(chat: ChatRequest, count: int) -> int | None:
    # Nothing may come between a call and its results.
    while 0 < count < len(chat.messages) and chat.messages[count].role == "tool":
        count -= 1
    if count < 0 or prompt_tokens(replace(chat, messages=chat.messages[:count])) < _FEWEST_TOKENS:
        return None
    return count
