"""Runs models in this process. Nothing else in the package imports torch."""

from sidecar.sampling.local.engine import LocalModel
from sidecar.sampling.local.nli import NliJudge

__all__ = ["LocalModel", "NliJudge"]
