"""What every section of the settings shares."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|[smhdw])?", value.strip())
    if not match:
        raise ValueError('write a duration such as "500ms", "30s", "15m", "1h" or "7d"')
    return float(match[1]) * SECONDS[match[2] or "s"]


Duration = Annotated[
    timedelta, Field(gt=timedelta(0), le=timedelta(days=36500)), BeforeValidator(_duration)
]


def _with_unit(value: Any) -> Any:
    if re.fullmatch(r"[\d.]+", str(value).strip()):
        raise ValueError('give a unit, such as "30d" or "12h"')
    return value


# What is older is deleted, so a 30 that means days must not be read as seconds.
Period = Annotated[Duration, BeforeValidator(_with_unit)]


class Section(BaseModel):
    """The docstring under a field is its entry in the settings reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )
