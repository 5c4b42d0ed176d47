"""What a server's errors mean, in words that are safe to store and log."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from sidecar.parsing.json_values import clean_text

_QUOTED = 300
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance|billing_hard_limit|credit balance is too low"
    r"|specified (workspace )?API usage limits|credits are depleted",
    re.IGNORECASE,
)
# Only in a 429: another error may quote such words from the request.
_OVER_QUOTA = re.compile(r"(spend|usage)(ing)?[ _](limit|cap)|PerDay", re.IGNORECASE)
_RETRY_IN = re.compile(r"retry in (\d{1,9}(?:\.\d+)?) ?(m?s)", re.IGNORECASE)
_WRONG_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)", re.IGNORECASE)
_NOT_ALLOWED = re.compile(r"access to (the |this )?model|not authorized to perform", re.IGNORECASE)
_WRONG_MODEL = re.compile(
    r"model identifier is invalid|on-demand throughput|model_not_found|invalid model", re.IGNORECASE
)
_OF_THE_PROMPT = re.compile(
    r"context.(length|size|window)|too long|too many tokens|input token count"
    r"|content_filter|content management policy|invalid_prompt",
    re.IGNORECASE,
)
_NO_ROOM = re.compile(r"model output limit was reached|greater than .?thinking\.budget_tokens")
_EXPLAINING = ("error", "detail", "message", "msg", "param", "loc", "code", "type", "status")
_GOOGLE_DETAILS = ("details", "violations", "quotaId", "reason")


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

    def __init__(self, url: str, key: str | None, credentials: str) -> None:
        self.server = f"the model server at {urlsplit(url).netloc}"
        self._key, self._credentials = key, credentials

    def quote(self, text: str) -> str:
        if self._key:
            text = text.replace(self._key, "[hidden]")
        return clean_text(" ".join(text.split())[:_QUOTED])

    def failure(
        self, status: int, error: str, headers: Mapping[str, str]
    ) -> RequestError | RetryableError:
        # These errors often hold part of the key, so they are not quoted.
        if status == 403 and _NOT_ALLOWED.search(error):
            return AccessError(f"{self.server} does not let this key use the model (403)")
        if status in (401, 403) or (status == 400 and _WRONG_KEY.search(error)):
            advice = f"check {self._credentials}"
            return AccessError(f"{self.server} refused the key ({status}); {advice}")
        if _is_out_of_credit(status, error):
            return AccessError(f"{self.server} says that the quota is used up; check its billing")
        said = f"{self.server} answered {status}: {self.quote(error)}"
        if status in (404, 405) or status < 400 or (status == 400 and _WRONG_MODEL.search(error)):
            return AccessError(f"{said}; check the backend's `base_url` and `model`")
        if status == 429:
            advice = "lower [resample] requests_per_minute"
            wait = retry_after(headers) or _retry_in(error)
            return RetryableError(f"{said}; it is rate limiting, so {advice}", wait)
        if status in (408, 409) or status >= 500:
            return RetryableError(said, retry_after(headers))
        return RequestError(said)


def _is_out_of_credit(status: int, error: str) -> bool:
    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(error)):
        return True
    # Gemini words its limits for each minute as OpenAI words a spent quota.
    passes = "RESOURCE_EXHAUSTED" in error or _RETRY_IN.search(error)
    exceeded = "exceeded your current quota" in error.lower() and not passes
    return status == 429 and bool(exceeded or _OVER_QUOTA.search(error))


def is_about_the_prompt(error: str) -> bool:
    """Then going without a field would not help."""
    return bool(_OF_THE_PROMPT.search(error))


def lacks_room_to_think(error: str) -> bool:
    return bool(_NO_ROOM.search(error))


def error_text(body: object) -> str:
    """The parts of an error body that explain it. Some servers add the whole request."""
    if isinstance(body, list):
        return "; ".join(filter(None, map(error_text, body)))
    if not isinstance(body, dict):
        return str(body or "")
    if "retryDelay" in body:
        return f"retry in {body['retryDelay']}"
    parts = dict.fromkeys(error_text(body.get(key)) for key in _EXPLAINING + _GOOGLE_DETAILS)
    return " | ".join(filter(None, parts))


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    try:
        when = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max((when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0)


def _retry_in(error: str) -> float | None:
    delay = _RETRY_IN.search(error)
    return float(delay[1]) * (0.001 if delay[2].lower() == "ms" else 1) if delay else None
