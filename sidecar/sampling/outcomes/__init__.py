"""The final call as it would have been under each likely outcome of the turn's tools."""

from sidecar.sampling.outcomes.worlds import World, worlds_of

__all__ = ["World", "worlds_of"]
