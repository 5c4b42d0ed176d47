"""Notices a cache in front of the server, which would make every draw agree."""

from typing import NamedTuple

from sidecar.domain.values import digest
from sidecar.sampling.server.wire import Body, Response

_REMEMBERED = 2000


class Drawn(NamedTuple):
    response: Response
    identity: tuple[str, str]  # Its id and content.
    request: str


class Replays:
    """A response is a replay when its id and content were first given to another request."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], tuple[str, int]] = {}  # The request, and its choices.
        self._contents: dict[tuple[str, str], str] = {}  # By id and prompt.
        self._meaningless: set[str] = {""}

    def start_batch(self) -> None:
        """Forgets single draws: Ollama, which gives only those, has just a thousand ids."""
        several = [(identity, first) for identity, first in self._first.items() if first[1] > 1]
        self._first = dict(several[-_REMEMBERED:])
        self._contents.clear()
        if len(self._meaningless) > _REMEMBERED:
            self._meaningless = {""}

    def see(self, body: Body, response: Response) -> Drawn:
        name, content = str(response.id or ""), digest([c.message for c in response.choices])
        # No cache gives one prompt two replies under one id: this server does not vary its ids.
        if self._contents.setdefault((name, digest(body["messages"])), content) != content:
            self._meaningless.add(name)
        drawn = Drawn(response, (name, content), digest(body))
        self._first.setdefault(drawn.identity, (drawn.request, len(response.choices)))
        return drawn

    def is_replay(self, drawn: Drawn) -> bool:
        first, _ = self._first[drawn.identity]
        return drawn.identity[0] not in self._meaningless and first != drawn.request
