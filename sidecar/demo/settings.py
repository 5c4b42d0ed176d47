"""The demo's settings."""

from typing import Any

from sidecar.config.load import settings_from
from sidecar.config.settings import Settings


def demo_settings(model: str, device: str, paraphrases: int, **others: Any) -> Settings:
    resample = {
        "when": "always",
        "paraphrases": paraphrases,
        # Every answer gets samples, since calibration keeps exact and counted entropies apart.
        "closed_mass": 1.0,
        "batch": 1,
    }
    backend = {"kind": "transformers", "models": [model], "model": model, "device": device}
    return settings_from({"backends": [backend], "resample": resample, **others})
