"""A turn with the conversation before it, as signals read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sidecar.domain.past_run import Neighbour, RunSketch
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import Turn
from sidecar.domain.values import digest

NEIGHBOURS = 16  # How many similar past runs to gather.


@dataclass
class Run:
    turn: Turn
    readings: Sequence[ToolReading] = ()  # One for each of the turn's tools.
    # The conversation's stored turns, oldest first. They fill in what its messages leave out.
    earlier: Sequence[Turn] = ()
    # The service's most similar past runs, nearest first. Set it after reading `sketch`.
    neighbours: Sequence[Neighbour] = ()

    @cached_property
    def sketch(self) -> RunSketch:
        words = (self.turn.question or "").casefold().split()
        return RunSketch(
            request=tuple(sorted({int(digest(word)[:8], 16) for word in words})),
            tools=tuple(sorted({use.name for use in self.turn.tools})),
        )
