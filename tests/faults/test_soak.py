"""The short form of `benchmarks/soak.py`."""

import pytest

from tests.faults.soak.faults import BASIC
from tests.faults.soak.run import soak
from tests.faults.soak.traffic import Shares

pytestmark = pytest.mark.slow

SHARES = Shares(
    unsure=0.05,
    resampled=0.04,
    labelled=0.2,
    over_http=0.4,
    repeated=0.1,
    held_back=0.3,
    long=0.003,
)


def test_nothing_is_lost_or_duplicated_through_each_basic_fault(own_postgres, own_kafka, caplog):
    caplog.set_level("CRITICAL", "kafka")
    size = {"traces": 1000, "faults": len(BASIC), "workers": 1}
    outcome = soak(own_postgres, own_kafka, **size, seed=1, shares=SHARES)
    print(outcome.figures)

    assert outcome.flaws == {}
    assert outcome.figures["answers"] == 1000
    assert min(outcome.figures[name] for name in ("labels", "resampled", "flagged", "revised")) > 25
    assert outcome.figures["long runs"]
