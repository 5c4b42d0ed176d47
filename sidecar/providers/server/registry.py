"""The API behind each `kind` of backend. Its client is imported only when it is used."""

from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from sidecar.config.resample import ModelSettings
from sidecar.domain.errors import SettingsError
from sidecar.providers.server.api import ModelApi


class _Provider(NamedTuple):
    module: str
    api: str
    client: str  # The extra of the kind's name installs it, unless the base install has it.


_PROVIDERS = {
    "openai": _Provider("openai_api", "OpenAiApi", "openai"),
    "anthropic": _Provider("anthropic_api", "AnthropicApi", "anthropic"),
    "gemini": _Provider("gemini_api", "GeminiApi", "google.genai"),
    "bedrock": _Provider("bedrock_api", "BedrockApi", "boto3"),
}


def open_api(settings: ModelSettings, model: str, key: str | None) -> ModelApi:
    """Sends nothing yet."""
    provider = _PROVIDERS[settings.kind]
    if not find_spec(provider.client):
        raise SettingsError(
            f'kind = "{settings.kind}" needs its client; install the extra: '
            f"pip install 'llm-uncertainty-sidecar[{settings.kind}]'"
        )
    module = import_module(f"{__package__}.{provider.module}")
    api: ModelApi = getattr(module, provider.api)(settings, model, key)
    return api
