"""Credentials that are known by their own form."""

import base64
import binascii
import re
import string
from collections.abc import Iterator
from contextlib import suppress

Spans = Iterator[tuple[int, int]]

_KEYS = (
    r"sk-[\w-]{16,}",  # OpenAI, Anthropic, OpenRouter, DeepSeek, Langfuse
    r"[sr]k_(?:live|test|prod)_\w{10,}|(?:sk|whsec)_[^\W_]{24,}",  # Stripe, ElevenLabs
    r"(?:AKIA|ASIA)[A-Z\d]{16}(?![^\W_])",  # AWS
    r"(?:gh[pousr]|hf|npm|gsk|r8|pcsk|ntn|shpat|shpss|lin_api|do[opr]_v1)_[^\W_]{20}\w*",
    r"(?:github_pat|lsv2_pt|lsv2_sk)_\w{20,}",  # GitHub, LangSmith
    r"(?:glpat|xai|pplx|tvly|nvapi|GOCSPX|xox[abeprs]|xapp)-[\w-]{16,}",
    r"pypi-AgE[\w-]{20,}|ATATT3[\w=-]{20,}|dapi[a-f\d]{32}|hvs\.[\w-]{24,}",
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}(?<!\.)",  # Google
    r"SG\.[\w-]{16,32}\.[\w-]{16,}",  # SendGrid
    r"eyJ[\w-]{8,2000}+\.[\w-]{2,}(?:\.[\w-]+){0,3}",  # A JSON Web Token, also cut or encrypted
    r"(?<=hooks\.slack\.com/services/)[\w/]{20,}|(?<=/api/webhooks/)\d{10,25}/[\w-]{40,}",
)
_KEY = re.compile(rf"(?<![A-Za-z\d])(?:{'|'.join(_KEYS)})", re.ASCII)
_UNLIKE_WORDS = re.compile(r"\d|[a-z][A-Z]|[A-Za-z]{16}")

# Every key lies in a long run of these, and most text has few such runs.
_IN_KEYS = (string.ascii_lowercase + string.digits + "_-./=").encode()
_RUNS = bytes(ord("x") if each in _IN_KEYS else ord(" ") for each in range(256))
_SHORTEST_RUN = b"x" * 19
_ESCAPE = re.compile(r"\\(?:u[\da-fA-F]{4}|[nrt])|%[\da-fA-F]{2}")

_BEARER = re.compile(rb"bearer (?=[a-z]{0,19}[\d_~+/=-]|[a-z]{20})[\w.~+/=-]{12,}(?<!\.)")
_BASIC = re.compile(rb"basic ([a-z\d+/]{8,500})=?=?")
_LOGIN = re.compile(rb"[!-~]+:[!-~]*")
_URL_LOGIN = re.compile(
    rb"""/\\{0,8}/(?:[^\s/?#:"'<>\\]{0,100}:([^\s/?#"'<>\\]{1,300})|([\w-]{20,300}))@"""
)
_CURL_LOGIN = re.compile(
    rb"""curl (?:[^|;]{0,500}? )??(?:-u|--user)[ =]\\*["']?[^\s:"']{1,100}:([^\s"'\\]{1,300})"""
)
_PRIVATE_KEY = re.compile(
    rb"-----begin [a-z\d ]{0,20}private key[a-z ]{0,10}-----"
    rb"(?:(?:[^-]|-(?!-)){0,20000}+-----end [a-z\d ]{0,45}-----"
    rb"|(?:(?:\s|\\+[nr])*+[a-z\d+/=]{16,})+)"  # One that was cut has no end.
)


def formed_values(text: str, folded: bytes) -> Spans:
    yield from _keys(text, folded)
    for match in _BASIC.finditer(folded):
        with suppress(binascii.Error):
            if _LOGIN.fullmatch(base64.b64decode(text[match.start(1) : match.end(1)] + "==")):
                yield match.span()
    for form in (_BEARER, _URL_LOGIN, _CURL_LOGIN, _PRIVATE_KEY):
        for match in form.finditer(folded):
            start, end = match.span(match.lastindex or 0)
            if not text.startswith(("$", "{", "***"), start):
                yield start, end


def _keys(text: str, folded: bytes) -> Spans:
    runs, end = folded.translate(_RUNS) + b" ", 0
    while (start := runs.find(_SHORTEST_RUN, end)) >= 0:
        end = runs.find(b" ", start)
        if start and (escape := _ESCAPE.match(text, start - 1)):
            start = escape.end()
        for match in _KEY.finditer(text[start:end]):
            if _UNLIKE_WORDS.search(match[0]):
                yield start + match.start(), start + match.end()
