"""What sampling and weighing need from a network, however it keeps its state."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

Ids = tuple[int, ...]


class Path(NamedTuple):
    """A prompt, and tokens that might follow it."""

    prompt: Ids
    reply: Ids


class Rows(Protocol):
    """Sequences being continued side by side. `logits` has a row for each."""

    logits: Tensor

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        """New row `i` is old row `parents[i]` and then `tokens[i]`. Other rows are dropped."""


class Reader(Protocol):
    most_rows: int

    def fitting(self, demands: Sequence[tuple[Ids, int]]) -> int:
        """How many leading rows make one batch. Each is a prompt and its room for a reply."""

    def start(self, prompts: Sequence[Ids], room: int) -> Rows:
        """Read distinct prompts. At most `room` tokens will be added, over all rows."""

    def follow(self, paths: Sequence[Path]) -> Iterator[tuple[list[Path], Tensor]]:
        """The logits after each path, in any order. With a path come all its shorter ones."""


def cache_keyword(network: Any) -> str:
    """What the network calls its cache, which depends on its family and on the library version."""
    parameters = inspect.signature(network.forward).parameters
    return next(
        (name for name in ("cache", "cache_params") if name in parameters), "past_key_values"
    )


def shared_length(first: Ids, second: Ids) -> int:
    """The length of the longest common prefix."""
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next(index for index in range(shortest) if first[index] != second[index])
