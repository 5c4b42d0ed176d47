"""Langfuse and Phoenix, and where scores are written back."""

import re
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, SecretStr, field_validator
from pydantic_settings import NoDecode

from sidecar.config.access import Token
from sidecar.config.notify import web_address
from sidecar.config.section import Duration, Section
from sidecar.domain.notice import Destination


def _base_url(url: str) -> str:
    """It is shown in messages, so it may hold no secret."""
    if set(url) & set("@?#"):
        raise ValueError("write the URL with no user, password or query")
    return web_address(url).rstrip("/")


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def headers_in(text: str) -> dict[str, str]:
    """As OTEL_EXPORTER_OTLP_HEADERS is written."""
    pairs = [each.partition("=") for each in text.split(",") if each.strip()]
    headers = {name.strip(): unquote(value).strip() for name, _, value in pairs}
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value and value.isprintable()):
            raise ValueError("write NAME=VALUE, with commas between headers")
    return headers


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class LangfuseSettings(Section):
    url: BaseUrl | None = None
    """Where Langfuse is, for `sidecar import` and for write-back."""
    public_key: str | None = None
    """The public key of the Langfuse project."""
    secret_key: Token | None = None
    """Its secret key."""


class PhoenixSettings(Section):
    url: BaseUrl | None = None
    """Where Phoenix is, for `sidecar import` and for write-back."""
    api_key: Token | None = None
    """A key, if Phoenix asks for one."""
    project: str = "default"
    """The project that `sidecar import` reads."""


class WriteBackSettings(Section):
    to: Annotated[tuple[Destination, ...], NoDecode, BeforeValidator(_listed)] = ()
    """Where each answer's doubt, flag and findings go: any of langfuse, phoenix and otlp."""
    otlp_url: BaseUrl | None = None
    """An OTLP/HTTP endpoint. `/v1/logs` is added, unless the URL ends with it."""
    otlp_headers: SecretStr | None = None
    """Headers for that endpoint, as `NAME=VALUE,NAME=VALUE`."""
    include_text: bool = False
    """Whether findings go out with their quotes and full messages, which hold users' words."""
    timeout: Duration = timedelta(seconds=10)
    """How long a destination may take to accept scores."""

    @field_validator("otlp_headers")
    @classmethod
    def _readable(cls, headers: SecretStr | None) -> SecretStr | None:
        if headers:
            headers_in(headers.get_secret_value())
        return headers
