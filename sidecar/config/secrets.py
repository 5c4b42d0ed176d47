"""Finds the secrets among the settings, so that the log can be kept free of them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, SecretStr

from sidecar.config.database import passwords_in
from sidecar.config.resample import ModelSettings
from sidecar.config.secret_files import read_secret
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError


def secrets_of(settings: Settings) -> set[str]:
    """Of the database's URL, only the password is one."""
    url = settings.database.get_secret_value()
    return set(_within(settings)) - {url, ""} | passwords_in(url)


def _within(value: Any) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, tuple):
        for item in value:
            yield from _within(item)
    elif isinstance(value, BaseModel):
        for _, item in value:
            yield from _within(item)
    if isinstance(value, ModelSettings):
        yield os.environ.get(value.api_key_env or "", "").strip()
        if value.api_key_file:
            # Only workers need the file.
            with suppress(SettingsError):
                yield read_secret(value.api_key_file, "api_key_file").strip()
