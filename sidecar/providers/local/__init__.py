"""Runs models in this process. Nothing else in the package imports torch."""

from sidecar.providers.local.engine import LocalModel
from sidecar.providers.local.nli import NliJudge

__all__ = ["LocalModel", "NliJudge"]
