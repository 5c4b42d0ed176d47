"""The tokens, their rights, the passes that stand for them in a cookie, and a brake on guesses."""

import hashlib
import hmac
import ipaddress
import logging
import math
from datetime import datetime
from typing import get_args

from msgspec import Struct

from sidecar.answers.context import Clock
from sidecar.config.settings import Settings
from sidecar.domain.errors import SidecarError
from sidecar.web.rights import Need, Right

log = logging.getLogger(__name__)

FREE_GUESSES = 10
LONGEST_WAIT = 60
MOST_CLIENTS = 10_000

_FORGET_AFTER = 900
_REMEMBERED = 2 * FREE_GUESSES
_OTHERS = "other addresses"
COOKIE = "sidecar_pass"

Granted = frozenset[Need]
NOTHING: Granted = frozenset()
EVERYTHING: Granted = frozenset({"token", *get_args(Right)})
# Reviewers label on the pages, so keeping them from the feedback route would protect nothing.
REVIEWING: Granted = frozenset({"token", "review", "feedback"})

# Such a token is beyond guessing, so others' wrong guesses need never keep its holder out.
LONG_TOKEN = 24


class TooManyGuessesError(SidecarError):
    def __init__(self, wait: int) -> None:
        super().__init__(f"too many wrong tokens came from this address; try again in {wait} s")
        self.wait = wait


class _Tally(Struct):
    tokens: list[bytes] = []  # An exporter that repeats one stale token is not guessing.
    count: int = 0
    last: float = 0


class AuthThrottle:
    """Counts in this process alone. Only the event loop calls it, so it needs no lock."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tallies: dict[str, _Tally] = {}  # The one whose last guess is oldest comes first.

    def require_turn(self, client: str) -> None:
        tally = self._tallies.get(self._place(client)) if self._tallies else None
        if tally and tally.count >= FREE_GUESSES:
            pause = min(2 ** min(tally.count - FREE_GUESSES, 10), LONGEST_WAIT)
            if (wait := tally.last + pause - self._clock().timestamp()) > 0:
                raise TooManyGuessesError(math.ceil(wait))

    def note_wrong(self, client: str, digest: bytes) -> None:
        now = self._clock().timestamp()
        self._forget(now - _FORGET_AFTER)
        place = self._place(client)
        tally = self._tallies.get(place) or _Tally()
        if digest in tally.tokens:
            return
        self._tallies.pop(place, None)
        self._tallies[place] = _Tally([*tally.tokens, digest][-_REMEMBERED:], tally.count + 1, now)
        if tally.count + 1 == FREE_GUESSES:
            log.warning("%d wrong tokens came from %.60r; further tries wait", FREE_GUESSES, place)

    def _forget(self, before: float) -> None:
        while self._tallies and self._tallies[oldest := next(iter(self._tallies))].last < before:
            del self._tallies[oldest]

    def _place(self, client: str) -> str:
        """When the table is full, newcomers share a tally: evicting would reset a guesser's."""
        network = _network_of(client)
        fits = network in self._tallies or len(self._tallies) < MOST_CLIENTS
        return network if fits else _OTHERS


def _network_of(client: str) -> str:
    """One IPv6 host usually has a whole /64 to choose from."""
    try:
        address = ipaddress.IPv6Address(client)
    except ValueError:
        return client[:60]
    return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))


def rights_by_token(settings: Settings) -> dict[bytes, Granted]:
    wider = {"admin": EVERYTHING, "review": REVIEWING}
    listed = [(settings.token, EVERYTHING)] if settings.token else []
    for right in get_args(Right):
        granted = wider.get(right, frozenset({"token", right}))
        listed += [(token, granted) for token in getattr(settings.tokens, right)]
    rights: dict[bytes, Granted] = {}
    for token, granted in listed:
        key = token.get_secret_value().encode(errors="surrogateescape")
        rights[key] = rights.get(key, NOTHING) | granted
    return rights


class Credentials:
    """A pass is an expiry time, signed with a token. Every replica with that token can check it."""

    def __init__(self, rights: dict[bytes, Granted], clock: Clock) -> None:
        self._clock = clock
        self._guesses = AuthThrottle(clock)
        # Looked up by digest, so that the time taken says nothing of a token.
        self._rights = {_digest(token): granted for token, granted in rights.items()}
        self._long = {_digest(token) for token in rights if len(token) >= LONG_TOKEN}
        # A slow hash, so that a stolen cookie is a poor start for guessing the token.
        self._keys = {
            _digest(token): hashlib.pbkdf2_hmac("sha256", token, b"sidecar pass", 50_000)
            for token, granted in rights.items()
            if "review" in granted
        }

    def rights_of(self, offered: bytes, client: str) -> Granted:
        """Raises `TooManyGuessesError` for a client that must wait."""
        digest = _digest(offered)
        self._weigh(digest if digest in self._rights else None, digest, client)
        return self._rights.get(digest, NOTHING)

    def issue_pass(self, token: bytes, until: datetime) -> str:
        return _signed(self._keys[_digest(token)], int(until.timestamp()))

    def is_pass(self, offered: str, client: str) -> bool:
        """A forged pass would test a token too, so it counts as a guess."""
        expiry = offered.partition(".")[0]
        if not (offered.isascii() and expiry.isdecimal() and len(expiry) < 20):
            return False
        if int(expiry) <= self._clock().timestamp():
            return False
        signers = (
            signer
            for signer, key in self._keys.items()
            if hmac.compare_digest(offered, _signed(key, int(expiry)))
        )
        signer = next(signers, None)
        self._weigh(signer, _digest(offered.encode()), client)
        return signer is not None

    def _weigh(self, matched: bytes | None, offered: bytes, client: str) -> None:
        """While a client waits, even a short token that is right must tell it nothing."""
        if matched not in self._long:
            self._guesses.require_turn(client)
        if matched is None:
            self._guesses.note_wrong(client, offered)


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token.strip()).digest()


def _signed(key: bytes, expiry: int) -> str:
    return f"{expiry}.{hmac.digest(key, b'%d' % expiry, 'sha256').hex()}"
