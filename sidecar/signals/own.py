"""What a team's own signals may be called, and how many there may be."""

import math
import re
from collections.abc import Mapping

from sidecar.domain.errors import InvalidInputError
from sidecar.signals.registry import SIGNALS

# Each name is a feature of the risk model, which a few hundred labels have to fit.
MOST_PER_ANSWER = 32
MOST_PER_SERVICE = 64

_NAME = re.compile(r"\w[\w .:/()+-]{0,63}(?<! )")
_BUILT_IN = frozenset({*SIGNALS, "doubt", "risk", "p_correct", "signal_log_odds"})


def check_signals(values: Mapping[str, float]) -> None:
    """Raises InvalidInputError unless one answer may have all of these."""
    if len(values) > MOST_PER_ANSWER:
        raise InvalidInputError(
            f"an answer may have at most {MOST_PER_ANSWER} signals of your own, not {len(values)}"
        )
    for name, value in values.items():
        if not _NAME.fullmatch(name):
            raise InvalidInputError(
                f"{name[:80]!r} cannot name a signal: use 1 to 64 letters, digits and "
                "underscores, with spaces or . : / ( ) + - after the first"
            )
        if name.casefold() in _BUILT_IN:
            raise InvalidInputError(f"{name!r} is built in: give your signal another name")
        if not math.isfinite(value):
            raise InvalidInputError(f"the signal {name!r} is not a finite number")
