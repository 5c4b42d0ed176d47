"""Tokens with fewer rights than `token`, and the server's certificate."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, SecretStr, model_validator
from pydantic_settings import NoDecode

from sidecar.config.section import Section


def _token(token: SecretStr) -> SecretStr:
    if not (stripped := token.get_secret_value().strip()):
        raise ValueError("it is blank; leave it out to serve without one")
    if not stripped.isprintable():
        raise ValueError("it holds a line break; for several tokens, use [tokens]")
    return SecretStr(stripped)


def _listed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        raise ValueError("separate tokens by commas or line breaks, with no brackets or quotes")
    # A blank value stays, to be refused: dropping it could leave the sidecar open.
    return [item for item in re.split(r"[,\r\n]", value) if item.strip()] or [""]


Token = Annotated[SecretStr, AfterValidator(_token)]
Tokens = Annotated[tuple[Token, ...], NoDecode, BeforeValidator(_listed)]


class TokenSettings(Section):
    ingest: Tokens = ()
    """Tokens that may send traces, logs and records, and use `POST /v1/score`."""
    feedback: Tokens = ()
    """Tokens that may send labels."""
    review: Tokens = ()
    """Tokens that may sign in, read answers and reports, label, and ask for resampling."""
    metrics: Tokens = ()
    """Tokens that may read `/metrics`."""
    admin: Tokens = ()
    """Tokens with every right, as `token` has."""


class TlsSettings(Section):
    cert_file: str | None = None
    """A certificate and its chain, in PEM. With it, `listen` and `grpc_listen` take only TLS."""
    key_file: str | None = None
    """Its private key, in PEM, with no password. Both are read again when they change."""

    @model_validator(mode="after")
    def _both(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("set both cert_file and key_file")
        return self
