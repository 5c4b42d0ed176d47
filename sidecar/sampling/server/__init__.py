"""Runs models on any OpenAI-compatible server."""

from sidecar.sampling.server.backend import ServerModel

__all__ = ["ServerModel"]
