"""Notices a cache in front of the server, which would make every draw agree."""

from typing import NamedTuple

from msgspec.structs import replace

from sidecar.domain.ids import digest
from sidecar.providers.server.api import ApiRequest, ApiResponse

_REMEMBERED = 2000
_ANY_PROMPT = ""


class SeenResponse(NamedTuple):
    response: ApiResponse
    id: str
    content: str
    request: str
    unanimous: bool  # They are samples, and do not differ.


class CacheDetector:
    """A response is a replay when its id and content were first given to another request.

    Some servers reuse ids. Under an id that has carried other content, two prompts may well get
    the same greedy reply, such as a vote or a "yes". That is believed until samples repeat too.
    """

    def __init__(self) -> None:
        # By id, content and prompt: the request, and its number of choices.
        self._first: dict[tuple[str, str, str], tuple[str, int]] = {}
        self._contents: dict[tuple[str, str], str] = {}  # By id and prompt.
        self._sole_content: dict[str, str | None] = {}  # By id; None once it has had two.
        self._repeating: set[str] = set()
        self._meaningless: set[str] = {""}

    def start_batch(self) -> None:
        """Forgets single draws: Ollama, which gives only those, has just a thousand ids."""
        several = [(key, first) for key, first in self._first.items() if first[1] > 1]
        self._first = dict(several[-_REMEMBERED:])
        self._sole_content = dict(list(self._sole_content.items())[-_REMEMBERED:])
        self._contents.clear()
        if len(self._meaningless) + len(self._repeating) > _REMEMBERED:
            self._meaningless, self._repeating = {""}, set()

    def see(self, asked: ApiRequest, response: ApiResponse) -> SeenResponse:
        """`asked` has its own seed for each draw, whether or not the API takes one."""
        said = [(each.text, each.tool_calls) for each in response.completions]
        name, content = response.id, digest(said)
        prompt, request = digest(asked.chat.messages), digest(replace(asked, cached=None))
        # No cache gives one prompt two replies under one id: this server does not vary its ids.
        if self._contents.setdefault((name, prompt), content) != content:
            self._meaningless.add(name)
        if self._sole_content.setdefault(name, content) != content:
            self._sole_content[name] = None
        for scope in (prompt, _ANY_PROMPT):
            self._first.setdefault((name, content, scope), (request, len(said)))
        if self._first[name, content, prompt][0] != request:
            self._repeating.add(name)
        alike = all(each == said[0] for each in said)
        return SeenResponse(response, name, content, request, alike and bool(asked.temperature))

    def is_replay(self, drawn: SeenResponse) -> bool:
        reused = self._sole_content[drawn.id] is None and drawn.id not in self._repeating
        if drawn.id in self._meaningless or (reused and not drawn.unanimous):
            return False
        first, _ = self._first[drawn.id, drawn.content, _ANY_PROMPT]
        return first != drawn.request
