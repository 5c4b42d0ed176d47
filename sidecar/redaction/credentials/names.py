"""Which names announce a credential, and which values under them are one."""

import re
from functools import lru_cache
from typing import Literal

# `secret`: any value is one. `token`: the name has other uses, so the value must look like one.
# `group`: it holds several values, such as a user's name and a password.
Naming = Literal["secret", "token", "group", "authorization", "cookie"]

SUFFIXES = ("hash", "value", "string", "header", "confirm", "confirmation")

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = ("password", "passwords", "passwd", "passphrase", "passcode")
_OF_AN_ACTION = {"has", "is", "needs", "requires", "use", "show", "forgot", "reset", "change"}
_OF_A_LOGIN = {"new", "db", "database", "smtp", "mail", "ftp", "user", "admin", "root", "proxy"}
_VENDORS = {
    *("openai", "anthropic", "azure", "google", "gemini", "aws", "github", "gitlab", "slack", "hf"),
    *("stripe", "sendgrid", "twilio", "npm"),
}
_OF_A_KEY = {
    *_VENDORS,
    *("api", "access", "secret", "private", "signing", "encryption", "master", "auth", "app"),
    *("subscription", "consumer", "admin", "hmac", "application", "functions"),
}
_OF_A_TOKEN = {
    *_VENDORS,
    *("csrf", "xsrf", "user", "admin", "app", "service", "personal", "reset", "login"),
    *("access", "refresh", "id", "auth", "api", "bearer", "session", "oauth", "secret", "private"),
    *("security", "bot", "jwt", "authorization", "authentication"),
}
_SECRET_AFTER = {
    **dict.fromkeys(("key", "keys"), _OF_A_KEY),
    **dict.fromkeys(("pass", "pwd"), _OF_A_LOGIN),
    "token": _OF_A_TOKEN,
}
# A place in a list or in a model's vocabulary. Calls that differ only in it must stay different.
_NO_CREDENTIAL = {
    *("page", "paging", "pagination", "next", "prev", "previous", "continuation", "continue"),
    *("cursor", "sync", "delta", "resume", "starting", "idempotency", "request", "progress"),
    *("max", "min", "num", "per", "first", "last", "top", "stop", "start", "end", "special"),
    *("eos", "bos", "pad", "unk", "sep", "cls", "mask", "input", "output", "cancellation"),
}
_JOINED = re.compile(rf"({'|'.join(_OF_A_KEY | _OF_A_TOKEN)}|client)(key|token|secret)")
_OF_A_HEADER = {"", "proxy", "x", "http", "header", "headers", "forwarded"}
_DESCRIBING = {
    *("id", "name", "user", "username", "login", "email", "account", "type", "kind", "format"),
    *("title", "description", "ref", "pattern", "enum", "required", "method", "mode", "scheme"),
    *("provider", "status", "scope", "scopes", "region", "url", "uri", "host", "file", "path"),
    *("at", "time", "date", "expires", "expiry", "expiration", "version", "arn", "domain"),
    "number",
}

SCHEME = r"(?i:bearer|basic|token|api-?key|key|bot|negotiate|ntlm|ssws|dpop|jwt)"
SCHEME_WITH_FIELDS = r"(?i:digest|oauth|hawk|signature|aws4-hmac-sha256)"

_WITH_SCHEME = re.compile(rf"{SCHEME} +\S+$|{SCHEME_WITH_FIELDS} +(?:\w+=|\S+$)")
_COOKIE = re.compile(r"\s*[\w.%-]+=\S")
# Nothing, a mask, a variable, a score, or the place where a manual says to put one's own.
_STAND_IN = re.compile(
    rf"(?:{SCHEME} )?(?:[\s*•.…-]*|x{{3,8}}|none|null|nil|true|false|n/a|undefined|0?\.\d+|1\.0"
    r"|(?-i:\$[A-Z_]+)|\$?\{.*\}|<.*>|\[?redacted\b.*|%s|your[ _-][a-z _-]*)",
    re.IGNORECASE,
)
_NO_TOKEN = re.compile(r"https?:|~?/[a-z]+(?:/|$)|0x[\da-fA-F]{40}$|\d{4}-\d\d-\d\d(?:T|$)")
_UNBROKEN = re.compile(r"[!-~]{8,}")
_SHORT_TOKEN = re.compile(r"[!-~]{6,}")
_MIXED = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[-_]\d{3}")
_JOINED_WORDS = re.compile(r"[a-z]+[-_][a-z_-]{5,}")
_STATE = re.compile(
    r"(?i)string|optional|missing|pending|invalid|incorrect|unknown|active|[a-z]+ed|[a-z]{0,5}"
)
_DIGIT = re.compile(r"\d")
_LONGER_THAN_WORDS = 14
_LONGEST_NAME = 100


def naming_of(name: str) -> Naming | None:
    return _naming_of(name) if len(name) <= _LONGEST_NAME else None


@lru_cache(maxsize=4096)
def _naming_of(name: str) -> Naming | None:
    words = ["", "", *map(str.lower, _WORDS.findall(name))]
    if words[-1] in SUFFIXES:
        words.pop()
    before, last = words[-2:]
    if joined := _JOINED.fullmatch(last):
        before, last = joined.groups()
    if last.endswith(_PASSWORD) or last == "secret":
        return "token" if before in _OF_AN_ACTION else "secret"
    if last in _SECRET_AFTER and before in _SECRET_AFTER[last]:
        return "secret"
    match last:
        case "token" if _NO_CREDENTIAL.isdisjoint(words):
            return "token"
        case "key" if before == "account":
            return "token"
        case "pwd" | "pass" | "bearer" if not before:
            return "token"
        case "authorization" if before in _OF_A_HEADER:
            return "authorization"
        case "cookie" | "cookies":
            return "cookie"
        case "credential" | "credentials" | "secrets" | "auth":
            return "group"
    return None


def naming_inside(outer: Naming, name: str) -> Naming | None:
    """For a field of an object that is itself named as a credential. It may be a JSON Schema."""
    last = ["", *_WORDS.findall(name)][-1].lower()
    if last in ("value", "values"):
        return "secret" if outer == "cookie" and name == "value" else outer
    if outer == "cookie" and last == "id" and len(name) > len(last):  # Such as `session_id`.
        return "group"
    return None if last in _DESCRIBING else "group"


def is_credential(naming: Naming, value: str) -> bool:
    if _STAND_IN.fullmatch(value):
        return False
    if naming == "secret" or (naming == "cookie" and _COOKIE.match(value)):
        return True
    if naming == "authorization":
        return bool(_WITH_SCHEME.match(value)) or not (" " in value or _STATE.fullmatch(value))
    if _WITH_SCHEME.match(value):
        value = value.split()[-1]
    if not _SHORT_TOKEN.fullmatch(value) or _NO_TOKEN.match(value):
        return False
    if naming == "token":
        return looks_random(value) or bool(_MIXED.search(value) or _JOINED_WORDS.fullmatch(value))
    return bool(_MIXED.search(value)) or ":" in value


def is_state(word: str) -> bool:
    """Whether it is what is often said about a credential, such as `missing` or `expired`."""
    return bool(_STATE.fullmatch(word))


def looks_random(value: str) -> bool:
    if not _UNBROKEN.fullmatch(value) or _NO_TOKEN.match(value):
        return False
    return len(value) >= _LONGER_THAN_WORDS or bool(_DIGIT.search(value))
