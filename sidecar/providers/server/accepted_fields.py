"""Learns which optional fields one model on one server accepts."""

import re
from collections.abc import Collection

from sidecar.providers.model import is_cut_by_thoughts
from sidecar.providers.server.chat_completions import Body, Response

# How an error names each field. They are tried in this order, the least missed first.
_MENTIONS = {
    "n": r"(?<![\w\\'-])n(?![\w'-])|'n'|n_cmpl|completion choice|multiple (choices|candidates)",
    "seed": r"\bseed\b",
    "top_p": r"\btop_p\b",
    "top_logprobs": r"\btop_logprobs\b",
    "logprobs": r"\blogprobs\b|log probabilit",
    "max_tokens": r"\bmax_completion_tokens\b|(unsupported|unknown|unrecognized).*\bmax_tokens\b",
    "stop": r"\bstop\b",
    "temperature": r"\btemperature\b",
}
_TOO_LONG = re.compile(r"context.(length|size|window)|too long|too many tokens", re.IGNORECASE)
_THINKING_TOKENS = 4096


class AcceptedFields:
    def __init__(self) -> None:
        self.refused: set[str] = set()
        self.most_choices: int | None = None
        self.proven = False  # A request has succeeded.
        self.defaults: Body = {}  # Fields that only this kind of server knows.
        self._accepted: set[str] = set()
        self._thinking = 0

    def adapt(self, body: Body, also_without: Collection[str] = ()) -> Body:
        without = {*self.refused, *also_without}
        if "logprobs" in without:
            without.add("top_logprobs")
        adapted = {name: value for name, value in body.items() if name not in without}
        length = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        adapted[length] = body["max_tokens"] + self._thinking
        choices = min(adapted.pop("n", 1), self.most_choices or body.get("n", 1))
        if choices > 1:
            adapted["n"] = choices
            # Some servers would give every choice the same seed, and so the same text.
            adapted.pop("seed", None)
        return adapted

    def blame(self, sent: Body, error: str) -> list[str]:
        """The fields that an error names."""
        if _TOO_LONG.search(error):
            return []
        return [
            name
            for name, mention in _MENTIONS.items()
            if name in sent and re.search(mention, error, re.IGNORECASE)
        ]

    def suspect(self, sent: Body, error: str) -> str | None:
        """A field to go without, after an error that names none."""
        if _TOO_LONG.search(error):
            return None
        return next(
            (name for name in _MENTIONS if name in sent and name not in self._accepted), None
        )

    def learn(self, sent: Body, response: Response, culprits: Collection[str]) -> None:
        """Culprits are remembered only now, when going without them has worked."""
        self.proven = True
        self.refused.update(culprits)
        self._accepted.update(sent)
        if "n" in culprits:
            self.most_choices = 1
        elif len(response.choices) < sent.get("n", 1):
            self.most_choices = len(response.choices)

    def stop_trimming(self, sent: Body, response: Response) -> bool:
        """Say whether to ask again: llama.cpp drops unlikely tokens unless it is told not to."""
        if response.timings is None or self.defaults:
            return False
        self.defaults = {"top_k": 0, "min_p": 0}
        return sent.get("temperature") != 0

    def make_room_to_think(self, sent: Body, body: Body, response: Response) -> bool:
        """Say whether to ask again: a reasoning model can use up the limit before its reply."""
        limit = sent.get("max_tokens") or sent["max_completion_tokens"]
        if any(map(is_cut_by_thoughts, response.completions())) and limit == body["max_tokens"]:
            self._thinking = _THINKING_TOKENS
            return True
        return False
