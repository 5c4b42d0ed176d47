"""Runs models on servers: one file for each provider's API, and one runner for them all."""

from sidecar.providers.server.backend import ServerModel

__all__ = ["ServerModel"]
