"""Notices a cache in front of the server, which would make every draw agree."""

from collections import OrderedDict

from sidecar.domain.values import digest
from sidecar.sampling.server.wire import Response

_REMEMBERED = 10_000


class Replays:
    """A response is a replay when its id and content were first given to another draw."""

    def __init__(self) -> None:
        # By response id. None marks an id that came with unlike contents, and so proves nothing.
        self._first: OrderedDict[str, tuple[str, str] | None] = OrderedDict()

    def see(self, response: Response, draw: str) -> None:
        if not response.id:
            return
        content = digest([choice.message for choice in response.choices])
        first = self._first.setdefault(str(response.id), (content, draw))
        if first and first[0] != content:
            self._first[str(response.id)] = None
        if len(self._first) > _REMEMBERED:
            self._first.popitem(last=False)

    def is_replay(self, response: Response, draw: str) -> bool:
        first = self._first.get(str(response.id))
        return first is not None and first[1] != draw
