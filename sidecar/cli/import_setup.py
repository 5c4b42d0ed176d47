"""The settings and the database of `sidecar import`."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from sidecar.answers.context import Context
from sidecar.answers.writing_back import open_destinations
from sidecar.config.load import load_settings
from sidecar.config.scoring import with_scoring_settings
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError
from sidecar.store import schema, service_settings
from sidecar.store.database import Database

# The variables of each platform's own client, which a team already has.
_VARIABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "langfuse": {
        "url": ("LANGFUSE_BASE_URL", "LANGFUSE_HOST"),
        "public_key": ("LANGFUSE_PUBLIC_KEY",),
        "secret_key": ("LANGFUSE_SECRET_KEY",),
    },
    "phoenix": {
        "url": ("PHOENIX_COLLECTOR_ENDPOINT",),
        "api_key": ("PHOENIX_API_KEY",),
        "project": ("PHOENIX_PROJECT_NAME",),
    },
}
_NO_PATTERNS = (
    "the service redacts with [privacy] redact_patterns, which the database does not hold: pass "
    "its --config, so that imported text is redacted in the same way"
)
_NO_DESTINATION = "--write-back needs [write_back] to, in --config or in the running service"


def settings_for(
    config: Path | None, source: str | None, url: str | None, project: str | None, **flags: Any
) -> Settings:
    """A platform's own variables fill in what flags and our settings leave out."""
    settings = load_settings(config, **flags)
    if source is None:
        return settings
    given, values = getattr(settings, source), {"url": url, "project": project}
    for key, names in _VARIABLES[source].items():
        if not values.get(key) and key not in given.model_fields_set:
            found = next(filter(None, map(os.environ.get, names)), "")
            values[key] = found.rstrip("/").removesuffix("/v1/traces") if key == "url" else found
    section = {key: value for key, value in values.items() if value}
    settings = load_settings(config, **flags, **{source: section})
    needed = ["url", "public_key", "secret_key"] if source == "langfuse" else ["url"]
    for key in needed:
        if not isinstance(getattr(getattr(settings, source), key), str | SecretStr):
            flag = "pass --from-url, or " if key == "url" else ""
            raise SettingsError(f"{flag}set {_VARIABLES[source][key][0]} or [{source}] {key}")
    return settings


def open_context(given: Settings, write_back: bool) -> Context:
    """Under the settings of the service, if one has run on the database. A new one is migrated."""
    with closing(Database(given.database.get_secret_value())) as database:
        schema.create_or_require_current(database)
        with database.read() as connection:
            stored = service_settings.load(connection)
            patterns = service_settings.has_own_patterns(connection)
    settings = _with_the_services(given, stored) if stored else given
    if patterns and not settings.privacy.redact_patterns:
        raise SettingsError(_NO_PATTERNS)
    context = Context(settings, importing=True)
    context.calibrations.refresh()
    context.history.refresh()
    with context.database.read() as connection:
        if write_back and not open_destinations(connection, settings, context.clock()):
            raise SettingsError(_NO_DESTINATION)
    return context


def _with_the_services(given: Settings, stored: dict[str, Any]) -> Settings:
    """Giving one privacy setting must not switch off the service's others."""
    theirs = with_scoring_settings(Settings(), stored).privacy
    ours = {name: getattr(given.privacy, name) for name in given.privacy.model_fields_set}
    privacy = theirs.model_copy(update=ours)
    return with_scoring_settings(given, stored).model_copy(update={"privacy": privacy})
