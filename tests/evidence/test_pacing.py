from collections import Counter
from datetime import datetime, timedelta

import pytest

from sidecar.answers.methods import wanted
from sidecar.answers.scoring import Scorer
from sidecar.calibration import Fitted
from sidecar.config.resample import ResampleSettings
from sidecar.config.settings import Settings
from sidecar.evidence import pacing
from sidecar.evidence.pacing import MethodRequest
from sidecar.evidence.token_reservation import TokenReservation
from sidecar.parsing.records import read_record
from sidecar.store import budget
from sidecar.store.budget import TOKENS
from tests.support.hosted import HostedApp, refund_record
from tests.support.running import total

COSTS = {"judge": 6000, "steps": 30_000, "samples": 10_000, "votes": 90_000}


@pytest.mark.slow
def test_heavy_traffic_is_served_all_hour_and_the_cheapest_method_most(context, clock):
    """Each minute brings one audited and one near answer, which want 30 times the budget."""
    settings, start = ResampleSettings(), clock()
    asked = {method: MethodRequest(tokens, True) for method, tokens in COSTS.items()}
    served, by_quarter = Counter(), Counter()
    with context.transaction() as tx:
        for minute in range(120):
            now = start + timedelta(minutes=minute)
            for audit in (True, False):
                admitted = pacing.admit(tx.connection, asked, audit, settings, now)
                for method in () if isinstance(admitted, datetime) else admitted:
                    budget.book(tx.connection, TOKENS, COSTS[method], now)
                    served[audit, method] += 1
                    by_quarter[minute // 15] += COSTS[method]
    hours = [sum(by_quarter[first + n] for n in range(4)) for first in range(5)]
    assert 0.7 * settings.tokens_per_hour < min(hours) <= max(hours) <= settings.tokens_per_hour
    assert min(by_quarter[quarter] for quarter in range(8)) > 0.08 * settings.tokens_per_hour
    assert served[False, "judge"] > 2 * served[False, "steps"] > 0
    assert served[True, "judge"] >= 10


@pytest.mark.slow
def test_what_the_pace_cannot_reach_settles_soon_and_says_why(make_context, model_server, clock):
    app = HostedApp(make_context, model_server, 0, resample={"tokens_per_hour": 20_000})
    app.post(*(refund_record(f"a{number}") for number in range(16)))
    for _ in range(4):
        app.drain()
        clock.advance(seconds=30)
    found = [app.get(f"a{number}") for number in range(16)]
    assert {each["status"] for each in found} == {"scored"}
    assert 0 < model_server.tokens < 8000
    assert any("budget" in each["unavailable"].get("judge_doubt", "") for each in found)
    assert total(app.context, "sidecar_jobs_total", outcome="shed")
    unjudged = next(each["id"] for each in found if each["signals"]["judge_doubt"] is None)
    app.api.post(f"/v1/answers/{unjudged}/resample").raise_for_status()
    app.drain()
    assert app.get(unjudged)["signals"]["judge_doubt"] == 0.1


@pytest.mark.parametrize("audit_rate", [0, 1])
def test_a_method_that_adds_nothing_is_left_to_the_audit(clock, audit_rate):
    backends = [{"kind": "transformers", "model": "m"}]
    settings = Settings(backends=backends, flag={"audit_rate": audit_rate})
    scored = Scorer(settings).score_record(read_record(refund_record()), clock())
    methods = wanted(scored, settings, Fitted(idle_methods=("steps", "votes")))
    assert list(methods) == (list(COSTS) if audit_rate else ["judge", "samples"])


def test_a_job_that_is_turned_away_does_not_take_the_audits_share_from_its_batch(context, clock):
    settings, reservation = context.settings.resample, TokenReservation(context)
    with context.transaction() as tx:
        common = int(settings.tokens_per_hour * (1 - settings.kept_for_audit))
        budget.book(tx.connection, TOKENS, common, clock())
    assert reservation.open(1000, protected=True) is None
    assert reservation.open(1000, protected=False) is not None
    assert reservation.take(5000)  # A request sets aside its longest reply, not its usual one.
    reservation.close()
    assert reservation.open(0, protected=False) is None
    assert not reservation.take(5000)
