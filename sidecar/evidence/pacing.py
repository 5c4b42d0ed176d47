"""Spreads the hour's tokens over the hour, and shares them out when they are short.

The audit sample, and the answers whose flag could change, each have an allowance for every
method, so that a costly method cannot starve a cheap one. What those leave is spare.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from sidecar.config.resample import ResampleSettings
from sidecar.domain.evidence import Method
from sidecar.store import budget
from sidecar.store.budget import TOKENS, BudgetWindow
from sidecar.store.database import lock

# The judge costs one prompt, and the ensemble one for each paraphrase.
_SHARES: dict[Method, float] = {"judge": 0.5, "steps": 0.25, "samples": 0.15, "votes": 0.1}
_ALLOTTED = 0.5  # Of the tokens that are not kept for the audit.
_FAR_BURST = 0.5  # Answers far from the threshold leave the rest of a burst to the others.


class MethodRequest(NamedTuple):
    tokens: int
    is_near: bool  # The method could change the answer's flag.


def admit(
    connection: Connection,
    wanted: Mapping[Method, MethodRequest],
    audit: bool,
    settings: ResampleSettings,
    now: datetime,
) -> list[Method] | datetime:
    """The methods that a job may use now, or else when it could use one."""
    if settings.burst == 1 or not wanted:
        return list(wanted)
    lock(connection, "budget", [TOKENS.name])
    common = settings.tokens_per_hour * (1 - settings.kept_for_audit)
    pool = settings.tokens_per_hour - common if audit else common * _ALLOTTED
    burst = settings.burst * common
    rate = (common - burst) / TOKENS.seconds
    ahead = budget.ahead_of_pace(connection, TOKENS, rate, now)
    takes_all = audit and not ahead
    admitted, waits = [], []
    for method, (tokens, is_near) in wanted.items():
        level = burst if is_near else burst * _FAR_BURST
        wait = (ahead + min(tokens, level) - level) / rate
        if is_near and 0 < tokens <= (allowance := pool * _SHARES[method]):
            window = _window(method, audit)
            wait = min(wait, _draw_on(connection, window, allowance, tokens, now))
        if wait <= 0 or takes_all:
            admitted.append(method)
            ahead += tokens
        waits.append(wait)
    # Jobs that wait come free together, so that the most useful of them goes first.
    slot = TOKENS.slot(now + timedelta(seconds=min(waits) + TOKENS.step))
    return admitted or datetime.fromtimestamp(slot, now.tzinfo)


def _draw_on(
    connection: Connection, window: BudgetWindow, allowance: float, tokens: int, now: datetime
) -> float:
    """Book tokens and give 0, or give the seconds until the allowance has paid for the last."""
    rate = allowance / window.seconds
    if not (ahead := budget.ahead_of_pace(connection, window, rate, now)):
        budget.book(connection, window, tokens, now)
    return ahead / rate


def _window(method: Method, audit: bool) -> BudgetWindow:
    return BudgetWindow(f"{'audit' if audit else 'near'} {method}", TOKENS.seconds, TOKENS.step)
