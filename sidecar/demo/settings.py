"""The demo's settings."""

from typing import Any

from pydantic_settings import BaseSettings, PydanticBaseSettingsSource

from sidecar.config.settings import Settings


class _Isolated(Settings):
    """Ignores the environment, whose variables may name a real database, broker or webhook."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (init_settings,)


def demo_settings(model: str, device: str, paraphrases: int, **others: Any) -> Settings:
    resample = {
        "when": "always",
        "paraphrases": paraphrases,
        # Every answer gets samples, since calibration keeps exact and counted entropies apart.
        "closed_mass": 1.0,
        "batch": 1,
    }
    backend = {"kind": "transformers", "model": model, "device": device}
    return _Isolated.model_validate({"backends": [backend], "resample": resample, **others})
