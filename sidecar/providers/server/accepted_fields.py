"""Learns which optional fields one model on one server accepts."""

from collections.abc import Collection
from re import IGNORECASE, search
from typing import Any

from msgspec.structs import replace

from sidecar.providers.server.api import ApiRequest, ApiResponse, ModelApi

# The optional fields of `ApiRequest`, as they are when they are not sent.
_UNSET: dict[str, Any] = {
    **dict.fromkeys(("seed", "temperature", "top_p", "top_logprobs", "effort", "cached")),
    "n": 1,
    "logprobs": False,
    "stop": (),
    "strict": False,
}
# An API's other fields are workarounds, which are tried only when an error asks for them.
_GUESSED = {*_UNSET, "max_tokens"}
_THINKING_TOKENS = 4096


class AcceptedFields:
    def __init__(self, api: ModelApi) -> None:
        self.refused = set(_UNSET) - set(api.fields)
        self.most_choices = api.most_choices
        self.proven = False  # A request has succeeded.
        self._mentions = api.fields
        self._accepted: set[str] = set()
        self._thinking = 0

    def adapt(self, request: ApiRequest, also_without: Collection[str] = ()) -> ApiRequest:
        without = {*self.refused, *also_without}
        if "logprobs" in without:
            without.add("top_logprobs")
        changes = {"n": min(request.n, self.most_choices or request.n)}
        changes |= {name: value for name, value in _UNSET.items() if name in without}
        limit = request.max_tokens + self._thinking
        sent = replace(request, max_tokens=limit, without=frozenset(without), **changes)
        # Some servers would give every choice the same seed, and so the same text.
        return replace(sent, seed=None) if sent.n > 1 else sent

    def blame(self, sent: ApiRequest, error: str) -> str | None:
        """The first field that an error names. It may name two that only clash with each other."""
        named = (
            name for name in self._used(sent) if search(self._mentions[name], error, IGNORECASE)
        )
        return next(named, None)

    def suspect(self, sent: ApiRequest) -> str | None:
        """A field to go without, after an error that names none."""
        untried = _GUESSED - self._accepted
        return next((name for name in self._used(sent) if name in untried), None)

    def learn(self, sent: ApiRequest, response: ApiResponse, culprits: Collection[str]) -> None:
        """Culprits are remembered only now, when going without them has worked."""
        self.proven = True
        self.refused.update(culprits)
        self._accepted.update(self._used(sent))
        if "n" in culprits:
            self.most_choices = 1
        elif len(response.completions) < sent.n:
            self.most_choices = len(response.completions)

    def make_room_to_think(self, sent: ApiRequest, wanted: ApiRequest) -> bool:
        """Say whether to ask again, now that reasoning has used up the limit before a reply."""
        self._thinking = _THINKING_TOKENS
        return sent.max_tokens == wanted.max_tokens

    def _used(self, sent: ApiRequest) -> list[str]:
        return [
            name
            for name in self._mentions
            if name not in sent.without
            and (name not in _UNSET or getattr(sent, name) != _UNSET[name])
        ]
