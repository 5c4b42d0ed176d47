"""What a server's errors mean, in words that are safe to store and log."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from sidecar.parsing.json_values import clean_text

_QUOTED = 300
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance|billing_hard_limit|exceeded your current quota"
    r"|(spend|usage)(ing)?[ _]limit",
    re.IGNORECASE,
)


class RequestError(Exception):
    """The same request would fail again."""


class AccessError(RequestError):
    """Every request would fail: a wrong key or model, or no credit."""


class RetryableError(Exception):
    """It may work later. `wait` is the pause that the server asked for, in seconds."""

    def __init__(self, reason: str, wait: float | None = None, *, repeat: bool = True) -> None:
        super().__init__(reason)
        self.wait = wait
        self.repeat = repeat


class ErrorClassifier:
    """Names a server and quotes its errors, without the key."""

    def __init__(self, base_url: str, key: str | None) -> None:
        self.server = f"the model server at {urlsplit(base_url).netloc}"
        self._key = key

    def quote(self, text: str) -> str:
        if self._key:
            text = text.replace(self._key, "[hidden]")
        return clean_text(" ".join(text.split())[:_QUOTED])

    def failure(
        self, status: int, error: str, headers: Mapping[str, str]
    ) -> RequestError | RetryableError:
        if status in (401, 403):
            # These errors often quote part of the key.
            return AccessError(f"{self.server} refused the key ({status}); check `api_key_env`")
        if status == 402 or (status == 429 and _NO_CREDIT.search(error)):
            return AccessError(f"{self.server} says that the quota is used up; check its billing")
        said = f"{self.server} answered {status}: {self.quote(error)}"
        if status in (404, 405) or status < 400:
            return AccessError(f"{said}; check the backend's `base_url` and `model`")
        if status == 429:
            advice = "lower [resample] requests_per_minute"
            return RetryableError(f"{said}; it is rate limiting, so {advice}", retry_after(headers))
        if status in (408, 409) or status >= 500:
            return RetryableError(said, retry_after(headers))
        return RequestError(said)


def error_text(body: object) -> str:
    """The parts of an error body that explain it. Some servers add the whole request."""
    if isinstance(body, list):
        return "; ".join(map(error_text, body))
    if not isinstance(body, dict):
        return str(body or "")
    keys = ("error", "detail", "message", "msg", "param", "loc", "code", "type")
    parts = dict.fromkeys(error_text(body[key]) for key in keys if body.get(key))
    return " | ".join(parts)


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    try:
        when = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max((when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0)
