"""How the brokers and the sidecar prove to each other who they are."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, SecretStr, model_validator

from sidecar.config.section import Section


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


_Protocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
_Mechanism = Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"]


class KafkaSecuritySettings(Section):
    protocol: Annotated[_Protocol, BeforeValidator(_upper)] = "PLAINTEXT"
    """`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`, as the brokers' listener has it."""
    mechanism: Annotated[_Mechanism, BeforeValidator(_upper)] = "SCRAM-SHA-512"
    """For SASL: `SCRAM-SHA-512`, `SCRAM-SHA-256` or `PLAIN`."""
    username: str | None = None
    """For SASL."""
    password: SecretStr | None = None
    """For SASL."""
    ca_file: Path | None = None
    """For TLS: the authorities that may sign the brokers' certificates. Else the system's."""
    cert_file: Path | None = None
    """For mutual TLS: the sidecar's certificate, as PEM."""
    key_file: Path | None = None
    """For mutual TLS: its key, unless `cert_file` holds that too."""
    key_password: SecretStr | None = None
    """For mutual TLS: the password of an encrypted key."""

    @property
    def uses_tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """A setting that went unused would leave the connection weaker than it looks."""
        if self.uses_sasl and not (self.username and self.password):
            raise ValueError(f"{self.protocol} needs `username` and `password`")
        if not self.uses_sasl and (self.username or self.password):
            raise ValueError('`username` and `password` need protocol = "SASL_SSL"')
        if not self.uses_tls and (self.ca_file or self.cert_file):
            raise ValueError('`ca_file` and `cert_file` need protocol = "SSL" or "SASL_SSL"')
        if not self.cert_file and (self.key_file or self.key_password):
            raise ValueError("`key_file` and `key_password` need `cert_file`")
        return self
