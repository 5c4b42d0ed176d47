from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.calibration import SECOND, simulate
from sidecar.calibration.method_worth import methods_worth
from sidecar.config.flag import ThresholdSettings
from sidecar.review.calibrator import Calibrator
from tests.support.hosted import HostedApp, refund_record, verdict
from tests.support.model_server import last_text
from tests.support.running import total


@pytest.mark.slow
def test_the_report_counts_the_judges_agreement_and_its_cost(make_context, model_server):
    """Of 20 wrong answers it sees 15, and it doubts 4 of 40 right ones. The replies look alike."""
    doubted = {*range(15), *range(20, 24)}

    def review(body):
        number = int(last_text(body).partition("Case x")[2][:2])
        return verdict(0.9 if number in doubted else 0.1)

    model_server.scripts["review"] = review
    app = HostedApp(make_context, model_server, resample={"step_votes": 0})
    records = [refund_record(f"a{number}", service="shop") for number in range(60)]
    for number, record in enumerate(records):
        record["messages"][0]["content"] += f" Case x{number:02}."
    app.post(*records)
    app.drain()
    labels = [{"answer_id": f"a{number}", "correct": number >= 20} for number in range(60)]
    app.api.post("/v1/feedback", json=labels).raise_for_status()
    assert Calibrator(app.context).step()

    [group] = app.api.get("/v1/report").json()["groups"]
    shares = [group["judge"][name]["estimate"] for name in ("overall", "on_wrong", "on_right")]
    assert shares == pytest.approx([51 / 60, 0.75, 0.9])
    [worth] = group["methods"]
    assert (worth["method"], worth["flags_added"], worth["labels"]) == ("judge", 19, 60)
    assert worth["gain"]["low"] < (0.75 + 0.9) / 2 - 0.5 < worth["gain"]["high"]
    assert worth["tokens_per_error"]["estimate"] == pytest.approx(model_server.tokens / 15)
    assert total(app.context, "sidecar_judge_agreement", label="incorrect") == 0.75
    assert total(app.context, "sidecar_tokens_per_error") == pytest.approx(model_server.tokens / 15)
    page = app.api.get("/calibration").text
    assert "It caught about 15 errors" in page
    assert "The judge agrees with 85.0%" in page


@pytest.mark.parametrize(("second", "expected"), [("half", "earned"), ("noise", "not earned")])
def test_each_method_is_judged_by_its_own_signal(second, expected):
    world = simulate(np.random.default_rng(2), 20_000, second)
    features, spent = dict(world.features), np.outer(world.audit, [900.0, 0, 0, 0])
    features["judge_doubt/"] = np.where(world.audit, expit(features.pop(SECOND)), np.nan)
    bought = {"judge_doubt/": world.audit}
    world = replace(world, features=features, bought=bought, method_tokens=spent)
    [worth] = methods_worth(world, ThresholdSettings())
    assert (worth.method, worth.verdict, worth.tokens_per_answer) == ("judge", expected, 900)
    assert worth.tokens_per_error.estimate is None
