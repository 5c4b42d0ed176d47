"""Thresholds and targets for one service."""

import pytest

from sidecar.answers.scoring import Scorer
from sidecar.config.load import settings_from
from sidecar.config.scoring import scoring_settings
from sidecar.domain.errors import SettingsError
from sidecar.review.calibrator import Calibrator
from tests.support.databases import on_sqlite
from tests.support.doubt import classified, store
from tests.support.running import client_of

FLAG = {
    "target_error_rate": 0.05,
    "audit_rate": 0.2,
    "thresholds": {"sta_p": 2, "gave_up": "off", "fit": {"below": 0.3}},
    "services": {
        "shop": {"target_flag_rate": 0.1, "thresholds": {"gave_up": 0, "sta_s": "off"}},
        "lab": {"target_error_rate": "off"},
        "desk": {"confidence": 0.9},
    },
}


@pytest.mark.parametrize("stored", [False, True])
def test_a_service_changes_only_what_it_names(stored):
    settings = settings_from({"flag": FLAG})
    flag = (settings_from(scoring_settings(settings)) if stored else settings).flag
    goals = [flag.of(name).goal for name in ("shop", "lab", "desk", "other")]
    assert goals == [(None, 0.1, 0.95), (None, None, 0.95), (0.05, None, 0.9), (0.05, None, 0.95)]
    shop = flag.of("shop")
    assert shop.audit_rate == 0.2
    assert set(shop.thresholds.chosen) == {"sta_p", "gave_up", "fit"}
    assert "sta_s" not in shop.thresholds.active
    assert set(flag.of("lab").thresholds.chosen) == {"sta_p", "fit"}


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"thresholds": {"gave_upp": 1}}, "flag.services.shop.thresholds.gave_up?"),
        ({"target_flag_rate": 0.1, "target_error_rate": 0.1}, "not both"),
        ({"target_flag_rat": 0.1}, "target_flag_rate?"),
    ],
)
def test_a_mistake_in_a_services_section_is_named(own, message):
    with pytest.raises(SettingsError) as refused:
        Scorer(settings_from({"flag": {"services": {"shop": own}}}))
    assert message in str(refused.value)


@on_sqlite
def test_a_target_is_certified_for_its_service_alone(make_context):
    context = make_context(flag={"services": {"shop": {"target_flag_rate": 0.3}}})
    for service in ("shop", "clinic"):
        store(
            context,
            *(classified(f"{service}{n}", 0.8 + n / 200, service=service) for n in range(30)),
        )
        Calibrator(context).refit((service, "small"), None)
    context.calibrations.refresh()
    api = client_of(context)
    scored = (
        api.post("/v1/score", json=classified("x", 0.8, service=s)) for s in ("shop", "clinic")
    )
    assert [each.json()["flagged"] for each in scored] == [True, False]
