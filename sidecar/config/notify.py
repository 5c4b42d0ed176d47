"""Who hears of a flagged answer, and how much."""

from datetime import timedelta
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from sidecar.config.section import Duration, Section


def web_address(url: str) -> str:
    """The error never repeats the URL, which may be a secret."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or set(url) & set(" <>|"):
        raise ValueError("write a whole URL that starts with http:// or https://")
    return url


class NotifySettings(Section):
    webhook_url: SecretStr | None = None
    """A Slack-compatible incoming webhook that is told of flagged answers."""
    include_text: bool = False
    """Whether notifications hold findings' quotes and the start of the question and the reply."""
    max_messages: int = Field(10, ge=1)
    """The most webhook messages in a window, over all replicas. The last sums up any excess."""
    window: Duration = timedelta(minutes=1)
    """The time in which `max_messages` are allowed."""
    timeout: Duration = timedelta(seconds=5)
    """How long the webhook or Kafka may take to accept a message."""

    @field_validator("webhook_url")
    @classmethod
    def _usable(cls, url: SecretStr | None) -> SecretStr | None:
        return None if url is None else SecretStr(web_address(url.get_secret_value()))
