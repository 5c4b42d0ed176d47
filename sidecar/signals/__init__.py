"""Measures how doubtful a run is. Pure: no I/O, no clock, no model."""

from sidecar.signals.measuring import reweighed, with_reaction, with_signals
from sidecar.signals.run import Run
from sidecar.signals.weighing import UNKNOWN_SERVICE, Usual, usual_of

__all__ = [
    "UNKNOWN_SERVICE",
    "Run",
    "Usual",
    "reweighed",
    "usual_of",
    "with_reaction",
    "with_signals",
]
