"""Asks more often for the labels that narrow the error rate most, and undoes that in the weights.

A label says most where it is hardest to foresee. The best chance of asking is in proportion to
the square root of p(1 - p), which is rounded here to five steps.
"""

import math

import numpy as np

from sidecar.calibration.traffic import Floats, Traffic, totals
from sidecar.config.flag import FlagRules
from sidecar.domain.answer import USUAL_PRIORITY
from sidecar.domain.scores import Verdict

HIGHEST = 5


def priority_of(verdict: Verdict, flag: FlagRules) -> int:
    """How often the queue deals an audit answer, relative to one of priority 1."""
    # A certificate can use only a uniform sample.
    if verdict.p_correct is None or flag.target_error_rate is not None:
        return USUAL_PRIORITY
    spread = math.sqrt(verdict.p_correct * (1 - verdict.p_correct))
    return max(round(2 * HIGHEST * spread), 1)


def relative_weights(traffic: Traffic) -> Floats:
    """Higher where answers of a priority were labelled less often than others with their flag.

    The rates are counted and not assumed, since a small audit sample soon has all its labels.
    """
    free = traffic.before_evidence
    level = (traffic.group * 3 + free.flag) * 3 + traffic.verdict
    cells = (level * (HIGHEST + 1) + traffic.priority) * 3 + traffic.flag
    # All answers tell best how common each priority is, unless only the audit's had evidence.
    mass = traffic.mass * (traffic.audit if traffic.evidence_is_selective else 1)
    rows, relative = traffic.audit & traffic.labelled, np.ones(len(traffic))
    if 0 < traffic.share(rows, traffic.audit) < 1:
        for keys, power in ((cells, 1), (level, -1)):
            whole, seen = totals(keys, mass), totals(keys, mass * rows)
            relative[rows] *= (whole[keys[rows]] / seen[keys[rows]]) ** power
    return relative
