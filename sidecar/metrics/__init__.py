"""Prometheus metrics. `catalog` declares them all."""

from sidecar.metrics.process import Metrics

__all__ = ["Metrics"]
