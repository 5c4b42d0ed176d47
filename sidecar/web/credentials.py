"""The token, and the passes that stand for it in a browser's cookie."""

import hashlib
import hmac
from datetime import datetime

from sidecar.pipeline.context import Clock

COOKIE = "sidecar_pass"


class Credentials:
    """A pass is an expiry time, signed. Every replica that has the token can check it."""

    def __init__(self, token: str, clock: Clock) -> None:
        self._token = token.strip().encode()
        self._clock = clock
        # A slow hash, so that a stolen cookie is a poor start for guessing the token.
        self._key = hashlib.pbkdf2_hmac("sha256", self._token, b"sidecar pass", 50_000)

    def is_token(self, offered: bytes) -> bool:
        return hmac.compare_digest(offered.strip(), self._token)

    def issue_pass(self, until: datetime) -> str:
        return self._signed(int(until.timestamp()))

    def is_pass(self, offered: str) -> bool:
        expiry = offered.partition(".")[0]
        if not (offered.isascii() and expiry.isdecimal() and len(expiry) < 20):
            return False
        genuine = hmac.compare_digest(offered, self._signed(int(expiry)))
        return genuine and int(expiry) > self._clock().timestamp()

    def _signed(self, expiry: int) -> str:
        return f"{expiry}.{hmac.digest(self._key, b'%d' % expiry, 'sha256').hex()}"
