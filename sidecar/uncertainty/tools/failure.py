"""Tells a failed tool call, also one that reports its failure in an ordinary result."""

import re
from typing import Any

import msgspec

from sidecar.domain.turn import ToolUse

_MAX_LENGTH = 1000
# A longer text is a document, which may well speak of errors.
_SHORT = 160

_OPENING = re.compile(
    r"[\W_]{0,8}(?:"
    r"[\w.]{0,60}(?:Error|Exception)\s*(?:[:(\n]|$)"
    r"|Traceback \(most recent call last\)"
    r"|(?i:(?:tool[ _-]?\w{0,9}[ _]|api |http |mcp |internal |fatal |server |an? )?"
    r"(?:error|exception)(?: -?\d+| code)?(?:\s*[:>\]!-]|\W*$| \(| (?:has )?occurred"
    r"| (?:while|when|from|during|(?!handl|report|logg|track|monitor|correct)\w+ing)\b))"
    r"|(?i:(?:fatal|failed|failure|fehler|erreur|erro|errore|fout|ошибка|错误|エラー|오류)\s*[:\uff1a])"
    r"|(?i:(?:failed|unable) to |could not |couldn't )"
    r"|(?i:HTTP(?:/[\d.]+)?|status(?:[ _]code)?)\W{1,3}[45]\d\d\b"
    r"|[45]\d\d\W{1,3}(?i:bad |unauthori|forbidden|not (?:found|allowed)|internal|service un"
    r"|too many|gateway|request time|conflict|unprocessable|client error|server error|payment req)"
    r")"
)
_IN_A_SHORT_TEXT = re.compile(
    r"\b(?:timed out|not found|does not exist|is (?:invalid|incorrect|not valid)|unauthori[sz]ed"
    r"|(?:permission|access) denied|connection (?:refused|reset)|service (?:is )?unavailable"
    r"|rate limit (?:exceeded|reached)|no such (?:file|user|key|table|tool))\b"
    r"|(?<!\d )(?<!no )\bfailed\W*$|^\W*(?:invalid \w|timeout\W*$|internal server error)",
    re.I,
)
_ERROR_KEYS = ("error", "errors", "err", "exception", "errormessage", "errormsg", "errorcode")
_STATUS_KEYS = ("status", "statuscode", "httpstatus", "httpcode", "code")
_EXIT_KEYS = ("exitcode", "returncode")
_OUTPUT_KEYS = ("stdout", "stderr", "output")
_SUCCESS_KEYS = ("success", "ok", "succeeded", "successful")
# What a result holds beside its status when the status is the call's, not a record's.
_ENVELOPE = frozenset(
    {
        *(*_ERROR_KEYS, *_STATUS_KEYS, *_SUCCESS_KEYS),
        *("message", "msg", "detail", "details", "reason", "title", "type", "body", "headers"),
        *("data", "result", "content", "text", "requestid", "timestamp", "retryafter", "url"),
        *("instance", "path", "statustext", "retryable", "description", "hint"),
    }
)
_NO_ERROR = frozenset({"", "0", "none", "null", "ok", "false", "no", "no error", "success", "n/a"})
_FAILED = frozenset({"error", "failed", "failure", "fail", "timeout", "timed_out", "timed out"})
_RECORD_NAMES = ("id", "name")


def failure_of(use: ToolUse) -> str | None:
    """The words in which a call failed, or None if it did not."""
    if use.error is not None:
        return use.error
    result = use.result
    if isinstance(result, list) and len(result) == 1:
        result = result[0]
    if isinstance(result, str):
        return result.strip()[:_MAX_LENGTH] if _is_error_text(result) else None
    if isinstance(result, dict) and _is_error_object(result):
        return msgspec.json.encode(result).decode()[:_MAX_LENGTH]
    return None


def _is_error_text(text: str) -> bool:
    is_one_line = len(text) <= _SHORT and "\n" not in text.strip()
    return bool(_OPENING.match(text) or (is_one_line and _IN_A_SHORT_TEXT.search(text)))


def _is_error_object(result: dict[Any, Any]) -> bool:
    if len(result) > len(_ENVELOPE):
        return False
    fields = {str(key).lower().replace("_", ""): value for key, value in result.items()}
    if fields.get("iserror") is True or any(fields.get(key) is False for key in _SUCCESS_KEYS):
        return True
    # With no output, as from a search with no match, a command's status is its answer.
    has_output = any(fields.get(key) for key in _OUTPUT_KEYS)
    if has_output and any(type(fields.get(key)) is int and fields[key] for key in _EXIT_KEYS):
        return True
    # A look-up of a job or a payment that failed has itself worked.
    is_envelope = fields.keys() <= _ENVELOPE
    is_record = len(fields.keys() - _ENVELOPE) > 2 or any(key in fields for key in _RECORD_NAMES)
    if any(_names_an_error(fields.get(key)) for key in _ERROR_KEYS):
        return is_envelope or "jsonrpc" in fields or not is_record
    status = fields.get("status")
    if isinstance(status, str) and status.lower() in _FAILED:
        return not is_record
    if not is_envelope:
        return _is_http_error(fields.get("statuscode")) and not is_record
    if any(_is_http_error(fields.get(key)) for key in _STATUS_KEYS):
        return True
    return len(fields) == 1 and any(_is_error_text(v) for v in fields.values() if type(v) is str)


def _names_an_error(value: Any) -> bool:
    """A number under `error` may be a measurement's."""
    if isinstance(value, str):
        return value.strip().lower() not in _NO_ERROR
    if isinstance(value, list):
        return any(isinstance(item, str | dict) for item in value)
    return value is True or (isinstance(value, dict) and any(value.values()))


def _is_http_error(value: Any) -> bool:
    return isinstance(value, int | str) and re.fullmatch(r"[45]\d\d", str(value)) is not None
