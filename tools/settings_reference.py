"""Writes docs/settings.md from the settings: `python -m tools.settings_reference`."""

import json
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from sidecar.config.load import sections_of
from sidecar.config.resample import ModelSettings
from sidecar.config.section import SECONDS
from sidecar.config.settings import Settings

_INTRODUCTION = """\
# Settings

Look up any setting and its default here. You can give a setting in a TOML file or in a variable,
whose name joins the section and the key with two underscores:

```sh
sidecar serve --config sidecar.toml
SIDECAR_PRIVACY__KEEP_TEXT=7d sidecar serve
```

A flag overrides a variable, and a variable overrides the file named by `--config` or
`SIDECAR_CONFIG`. In a variable, write a list of tables such as `SIDECAR_BACKENDS` as JSON. Write a
duration as `"30s"`, `"15m"`, `"1h"` or `"7d"`. A bare number means seconds, but a period after
which data is deleted needs a unit. An unknown key is an error. A [secret](security.md#secrets) can
also come from a file. `make generate` writes this page from the code.
"""


def settings_reference() -> str:
    return "\n".join([_INTRODUCTION, *_sections(Settings, "", "Top level")])


def _sections(section: type[BaseModel], prefix: str, title: str) -> Iterator[str]:
    nested = {
        name: list(sections_of(field.annotation)) for name, field in section.model_fields.items()
    }
    rows = [_row(name, field) for name, field in section.model_fields.items() if not nested[name]]
    yield "\n".join([f"## {title}\n", "| Key | Default | Meaning |", "|---|---|---|", *rows, ""])
    for name, inner in nested.items():
        field, path = section.model_fields[name], prefix + name
        forms: dict[Any, str] = {tuple: f"[[{path}]]", dict: f"[{path}.NAME]"}
        header = forms.get(get_origin(field.annotation), f"[{path}]")
        note = f"\n\n{_meaning(field)}" if field.description else ""
        for model in inner:
            # Their keys are listed once: under `[[backends]]`, or in the section around them.
            if model is ModelSettings or issubclass(section, model):
                yield f"## `{header}`{note}\n"
            else:
                yield from _sections(model, f"{path}.", f"`{header}`{note}")


def _row(name: str, field: FieldInfo) -> str:
    default = "required" if field.is_required() else _written(field.default)
    return f"| `{name}` | {default} | {_meaning(field)} |"


def _meaning(field: FieldInfo) -> str:
    return " ".join((field.description or "").split()).replace("|", r"\|")


def _written(value: Any) -> str:
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        unit = next((unit for unit in "dhms" if seconds % SECONDS[unit] == 0), "ms")
        value = f"{seconds / SECONDS[unit]:g}{unit}"
    return "" if value is None else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    Path("docs/settings.md").write_text(settings_reference())
