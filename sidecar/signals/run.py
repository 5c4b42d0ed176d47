"""A turn with the conversation before it, as signals read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sidecar.domain.chat import ToolDefinition
from sidecar.domain.past_run import Neighbour, RunSketch
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import Turn
from sidecar.signals.conversation import RunCall, RunTurn, as_text, request_of, turns_of
from sidecar.signals.grounding import Grounding, ground
from sidecar.signals.sketching import sketch_of
from sidecar.signals.words import is_english

NEIGHBOURS = 16  # How many similar past runs to gather.

_SHORT_REPLY = 60


@dataclass
class Run:
    """What several signals need is worked out once, on first use."""

    turn: Turn
    readings: Sequence[ToolReading] = ()  # One for each of the turn's tools.
    # The conversation's stored turns, oldest first. They fill in what its messages leave out.
    earlier: Sequence[Turn] = ()
    # The service's most similar past runs, nearest first. Set it after reading `sketch`.
    neighbours: Sequence[Neighbour] = ()

    @cached_property
    def turns(self) -> list[RunTurn]:
        """Oldest first."""
        return turns_of(self.turn, self.earlier)

    @property
    def last(self) -> RunTurn:
        """The answer's own turn."""
        return self.turns[-1]

    @cached_property
    def calls(self) -> list[RunCall]:
        """Those of every turn, in order."""
        return [call for turn in self.turns for call in turn.calls]

    @property
    def definitions(self) -> tuple[ToolDefinition, ...]:
        return request_of(self.turn).tools

    @property
    def previous_exchange(self) -> tuple[str, str] | None:
        """The question and the reply of the turn before."""
        return (self.turns[-2].question, self.turns[-2].reply) if len(self.turns) > 1 else None

    @cached_property
    def is_english(self) -> bool:
        """A short reply shows little of its language, so the question counts a little."""
        reply, question = self.last.reply, self.last.question
        shown = is_english(reply if len(reply) > _SHORT_REPLY else f"{reply} " * 4 + question[:100])
        return reply.isascii() if shown is None else shown

    @cached_property
    def instructions(self) -> str:
        messages = request_of(self.turn).messages
        return "\n".join(each.content or "" for each in messages if each.role == "system")

    @cached_property
    def grounding(self) -> Grounding:
        whole = not any(each.text_removed for each in self.earlier)
        offered = [f"{each.description} {as_text(each.parameters)}" for each in self.definitions]
        return ground(self.instructions, "\n".join(offered), self.turns, whole)

    @cached_property
    def sketch(self) -> RunSketch:
        return sketch_of(self.turns)
