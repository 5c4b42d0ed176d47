import pytest
from pydantic import ValidationError

from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError
from sidecar.providers import backends
from sidecar.providers.backends import require_installed
from sidecar.providers.checks import check_backends
from tests.support.replayable import server_settings


def test_a_working_server_passes_and_its_gaps_are_named(model_server):
    model_server.refuse("logprobs")
    [check] = check_backends(Settings(**server_settings(model_server, {"models": ["gpt-4o*"]})))
    assert check.ok
    assert check.detail.startswith("gpt-4o gives samples; it gives no logprobs")


def test_a_server_that_refuses_tools_fails(model_server):
    model_server.refuse("tools", "tools param requires --jinja flag")
    [check] = check_backends(Settings(**server_settings(model_server, {"model": "m"})))
    assert not check.ok
    assert "not after a tool call" in check.detail
    assert "--jinja" in check.detail


def test_a_wrong_url_fails_with_the_fix(model_server):
    backend = {"model": "m", "base_url": model_server.url.removesuffix("/v1")}
    [check] = check_backends(Settings(**server_settings(model_server, backend)))
    assert not check.ok
    assert "`base_url`" in check.detail


def test_a_missing_key_is_named_but_a_pasted_one_is_not(model_server):
    for variable, shown in (("NO_SUCH_KEY", True), ("sk-0123456789", False)):
        settings = Settings(**server_settings(model_server, {"api_key_env": variable}))
        with pytest.raises(SettingsError, match=r"backends\[0\]: set the") as error:
            require_installed(settings)
        assert (variable in str(error.value)) == shown


@pytest.mark.parametrize(
    "settings",
    [{"backends": [{"kind": "transformers", "model": "m"}]}, {"resample": {"judge": "nli"}}],
)
def test_a_missing_extra_is_named(monkeypatch, settings):
    monkeypatch.setattr(backends, "has_torch", lambda: False)
    with pytest.raises(SettingsError, match=r"sidecar\[local\]"):
        require_installed(Settings(**settings))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"backends": [{"kind": "transformers"}]}, "needs `model`"),
        ({"backends": [{"kind": "openai"}]}, "needs `base_url`"),
        ({"backends": [{"kind": "openai", "base_url": "localhost:8000"}]}, "write `base_url`"),
        ({"backends": [{"kind": "openai", "base_url": "http://a:port/v1"}]}, "write `base_url`"),
        ({"backends": [{"kind": "openai", "base_url": "http://me:pw@a/v1"}]}, "no password"),
        ({"backends": [{"kind": "openai", "base_url": "http://a/v1?key=1"}]}, "or query"),
        ({"backends": [{"kind": "anthropic"}]}, "needs `base_url`, or `api_key_env`"),
        ({"backends": [{"kind": "gemini", "region": "eu"}]}, "`region` is for"),
        ({"backends": [{"kind": "bedrock", "api": "chat"}]}, "`api` is for"),
        ({"resample": {"samples": 1}}, "one draw"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(**settings)
