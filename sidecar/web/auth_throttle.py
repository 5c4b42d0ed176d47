"""Slows down a client that offers one wrong token after another."""

import ipaddress
import logging
import math

from msgspec import Struct

from sidecar.answers.context import Clock
from sidecar.domain.errors import SidecarError

log = logging.getLogger(__name__)

FREE_GUESSES = 10
LONGEST_WAIT = 60
MOST_CLIENTS = 10_000

_FORGET_AFTER = 900
_REMEMBERED = 2 * FREE_GUESSES
_OTHERS = "other addresses"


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
