from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np

from benchmarks.calibration import agent_traffic
from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.fitted import CertificationState
from sidecar.calibration.report import group_report
from sidecar.calibration.risk import learn
from sidecar.config.settings import Settings
from sidecar.metrics import catalog
from sidecar.metrics.calibration import calibration_figures
from sidecar.metrics.limits import LabelLimits
from sidecar.signals.registry import FREE_SIGNALS


def test_free_signals_take_only_the_room_that_the_groups_leave_and_own_ones_take_none():
    random = np.random.default_rng(0)
    traffic = agent_traffic(random, 300)[0].only(DOUBT_FEATURE, "policy/")
    free = {f"{name}/": random.random(300) for name in FREE_SIGNALS}
    traffic, settings = replace(traffic, features=traffic.features | free), Settings()
    report = group_report(
        ("shop", "small"), traffic, learn(traffic), CertificationState(), settings
    )
    now, limits = datetime.now(UTC), LabelLimits(settings.metrics)
    reports = [(msgspec.structs.replace(report, service=f"s{n}"), now) for n in range(100)]
    *figures, omitted = calibration_figures(reports, limits)
    assert omitted == (catalog.OMITTED_GROUPS, (), 0)
    room = limits.series_for("calibration")
    assert room - len(FREE_SIGNALS) < len(figures) <= room
    scores = {labels[2] for metric, labels, _ in figures if metric is catalog.AUROC}
    assert scores == {"doubt", "risk", *FREE_SIGNALS}
