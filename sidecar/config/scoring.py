"""The settings that decide an answer's scores and flag, in a form that can be stored."""

import json
from datetime import timedelta
from typing import Any

from sidecar.config.load import settings_from
from sidecar.config.privacy import PrivacySettings
from sidecar.config.settings import Settings

# Only these are stored, so that a secret that is added elsewhere cannot slip in.
_SCORING: dict[str, Any] = {
    "flag": True,
    "tools": True,
    "calibration": True,
    "history": True,
    "resample": {"when", "samples", "marginal"},
    # A team's own pattern may spell out the very name or key that it hides.
    "privacy": set(PrivacySettings.model_fields) - {"redact_patterns"},
}


def scoring_settings(settings: Settings) -> dict[str, Any]:
    """As a file would hold them. Only what was set, since setting a threshold changes its role."""
    given = settings.model_dump(include=_SCORING, exclude_unset=True)
    written: dict[str, Any] = json.loads(json.dumps(given, default=_duration))
    return written


def with_scoring_settings(settings: Settings, stored: dict[str, Any]) -> Settings:
    """The stored sections take the place of those that were not given."""
    theirs = settings_from(stored)
    taken = (name for name in stored if name not in settings.model_fields_set)
    return settings.model_copy(update={name: getattr(theirs, name) for name in taken})


def _duration(span: timedelta) -> str:
    return f"{span.total_seconds():f}s"
