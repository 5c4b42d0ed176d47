"""Reads settings from flags, then `SIDECAR_*` variables, then a TOML file."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
)
from pydantic_settings import SettingsError as VariableError

from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError

# Ours but not settings, and what Kubernetes adds for a service whose name starts with "sidecar".
_OTHER_VARIABLES = re.compile(r"SIDECAR_(CONFIG|URL|TEST_.*|(.*_)?(PORT(_.*)?|SERVICE_HOST))")


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """A flag that is None was not given. Without `config`, `SIDECAR_CONFIG` names the file."""
    if config is None and os.environ.get("SIDECAR_CONFIG"):
        config = Path(os.environ["SIDECAR_CONFIG"])
    from_file = _read_toml(config) if config else {}
    _refuse_misspelt_variables()

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            dotenv_settings: PydanticBaseSettingsSource,
            file_secret_settings: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return init_settings, env_settings, InitSettingsSource(settings_cls, from_file)

    try:
        return Layered(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise SettingsError("; ".join(_explain(detail) for detail in error.errors())) from None
    except VariableError as error:
        raise SettingsError(f"{error}: a list or a table in a variable must be JSON") from None


def sections_of(annotation: Any) -> Iterator[type[BaseModel]]:
    """The sections that a field holds, alone or in a list or a table."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_of(argument)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        return tomllib.loads(data.decode("utf-16" if utf16 else "utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None


def _keys(section: type[BaseModel] = Settings) -> Iterator[tuple[str, ...]]:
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
        if name.partition("__")[0].lower() in Settings.model_fields:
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
    siblings = {key[-1]: key for key in keys if set(key[:-1]) <= set(place[:-1])}
    close = difflib.get_close_matches(name, [key for key in siblings if key != name], n=1)
    elsewhere = [key for key in keys if key[-1] == name]
    if elsewhere:
        return ".".join(elsewhere[0])
    return ".".join(siblings[close[0]]) if close else None
