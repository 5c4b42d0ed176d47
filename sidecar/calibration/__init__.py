"""Turns scores and labels into flags, probabilities and statistics.

The names exported here serve the hot path, and load neither NumPy nor SciPy.
"""

from sidecar.calibration.fitted import Fitted
from sidecar.calibration.unlabelled import check_thresholds
from sidecar.calibration.verdict import decide_flag, is_learned, near_decision, near_signals

__all__ = [
    "Fitted",
    "check_thresholds",
    "decide_flag",
    "is_learned",
    "near_decision",
    "near_signals",
]
