"""Reads settings from flags, then `SIDECAR_*` variables, then a TOML file."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict
from pydantic_settings import SettingsError as VariableError

from sidecar.config.secret_files import read_secret
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError

# Ours but not settings, and what Kubernetes adds for a service whose name starts with "sidecar".
_OTHER_VARIABLES = re.compile(r"SIDECAR_(CONFIG|URL|TEST_.*|(.*_)?(PORT(_.*)?|SERVICE_HOST))")


class _Variables(BaseSettings, Settings):
    """The settings, as their source of variables needs them."""

    model_config = SettingsConfigDict(
        env_prefix="SIDECAR_", env_nested_delimiter="__", env_ignore_empty=True
    )


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """A flag that is None was not given. Without `config`, `SIDECAR_CONFIG` names the file."""
    if config is None and os.environ.get("SIDECAR_CONFIG"):
        config = Path(os.environ["SIDECAR_CONFIG"])
    from_file = _read_toml(config) if config else {}
    _refuse_misspelt_variables()
    given = {name: value for name, value in flags.items() if value is not None}
    values: dict[str, Any] = {}
    for layer in (from_file, _read_variables(), given):
        values = _overlay(values, layer, Settings)
    return settings_from(_with_secrets(values, Settings))


def settings_from(values: dict[str, Any]) -> Settings:
    """Ignores the environment, whose variables may name a real database, broker or webhook."""
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SettingsError("; ".join(_explain(detail) for detail in error.errors())) from None


def sections_of(annotation: Any) -> Iterator[type[BaseModel]]:
    """The sections that a field holds, alone or in a list or a table."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_of(argument)


def _read_variables() -> dict[str, Any]:
    try:
        values = EnvSettingsSource(_Variables)()
    except VariableError as error:
        raise SettingsError(f"{error}: a list or a table in a variable must be JSON") from None
    # Within a section, the source passes on keys that it does not know; at the top, it does not.
    for key in _file_keys(Settings).values():
        if path := os.environ.get(f"SIDECAR_{key.upper()}"):
            values[key] = path
    return values


def _overlay(
    under: dict[str, Any], over: dict[str, Any], section: type[BaseModel] | None
) -> dict[str, Any]:
    """A secret and its file are one setting: either replaces both in the layer beneath."""
    merged = dict(under)
    for name, key in _file_keys(section).items() if section else ():
        if name in over or key in over:
            merged = {each: value for each, value in merged.items() if each not in (name, key)}
    for name, value in over.items():
        if isinstance(value, dict) and isinstance(merged.get(name), dict):
            value = _overlay(merged[name], value, _section_at(section, name))
        merged[name] = value
    return merged


def _with_secrets(values: Any, section: type[BaseModel] | None, prefix: str = "") -> Any:
    """Puts the content of each file named by a key such as `token_file` under `token`."""
    if section is None or not isinstance(values, dict):
        return values
    values = {
        name: _with_secrets(value, _section_at(section, name), f"{prefix}{name}.")
        for name, value in values.items()
    }
    for name, key in _file_keys(section).items():
        if key in values:
            if name in values:
                raise SettingsError(f"set {prefix}{name} or {prefix}{key}, not both")
            values[name] = read_secret(str(values.pop(key)), prefix + key)
    return values


def _file_keys(section: type[BaseModel]) -> dict[str, str]:
    fields = section.model_fields.items()
    return {name: f"{name}_file" for name, field in fields if _is_secret(field.annotation)}


def _is_secret(annotation: Any) -> bool:
    return annotation is SecretStr or any(map(_is_secret, get_args(annotation)))


def _section_at(section: type[BaseModel] | None, name: str) -> type[BaseModel] | None:
    """None for a list or a table of sections too."""
    field = section.model_fields.get(name) if section else None
    if field is None or get_origin(field.annotation) in (dict, tuple):
        return None
    return next(sections_of(field.annotation), None)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None


def _keys(section: type[BaseModel] = Settings) -> Iterator[tuple[str, ...]]:
    yield from ((key,) for key in _file_keys(section).values())
    for name, field in section.model_fields.items():
        yield (name,)
        for inner in sections_of(field.annotation):
            yield from ((name, *key) for key in _keys(inner))


def _refuse_misspelt_variables() -> None:
    """Only near misses: a variable such as SIDECAR_IMAGE may belong to somebody else."""
    known = ["__".join(key).upper() for key in _keys()]
    for variable in os.environ:
        name = variable.removeprefix("SIDECAR_")
        if name == variable or _OTHER_VARIABLES.fullmatch(variable):
            continue
        if name in known or name.partition("__")[0].lower() in Settings.model_fields:
            continue
        if nearest := difflib.get_close_matches(name, known, n=1, cutoff=0.75):
            raise SettingsError(f"unknown variable {variable}; did you mean SIDECAR_{nearest[0]}?")


def _explain(detail: ErrorDetails) -> str:
    place = ".".join(str(step) for step in detail["loc"])
    if detail["type"] != "extra_forbidden":
        message = detail["msg"].removeprefix("Value error, ")
        return f"setting {place}: {message}" if place else message
    nearest = _nearest_key(detail["loc"])
    return f"unknown setting {place}" + (f"; did you mean {nearest}?" if nearest else "")


def _nearest_key(place: Sequence[int | str]) -> str | None:
    """The right name in the wrong section, or else the likest name in the same section."""
    name = str(place[-1])
    keys = list(_keys())
    # Of two keys with one name, the deeper is the nearer.
    siblings = {key[-1]: key for key in sorted(keys, key=len) if set(key[:-1]) <= set(place[:-1])}
    close = difflib.get_close_matches(name, [key for key in siblings if key != name], n=1)
    elsewhere = [key for key in keys if key[-1] == name]
    if elsewhere:
        return ".".join(elsewhere[0])
    return ".".join(siblings[close[0]]) if close else None
