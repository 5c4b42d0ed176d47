"""Runs models on any OpenAI-compatible server."""

from sidecar.providers.server.backend import ServerModel

__all__ = ["ServerModel"]
