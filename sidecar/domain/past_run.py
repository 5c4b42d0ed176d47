"""What is remembered of a run, so that later runs of similar requests can be compared with it."""

from msgspec import Struct


class RunSketch(Struct, frozen=True, omit_defaults=True):
    """All numbers are unsigned 32-bit hashes of users' words, and count as text for privacy."""

    request: tuple[int, ...] = ()  # The distinct terms of what the user asked for.
    tools: tuple[str, ...] = ()  # Those that it called with success.
    decisions: tuple[int, ...] = ()  # Its calls' short arguments.
    reply: tuple[int, ...] = ()  # The values and terms of its reply.
    turns: int = 1


class Neighbour(Struct, frozen=True):
    similarity: float  # The cosine of the two requests' terms, weighted by their rarity.
    sketch: RunSketch
