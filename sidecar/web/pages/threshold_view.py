"""Choosing a threshold: the one in force, and the settings that would put another there."""

import json
import re
from dataclasses import dataclass

from sidecar.calibration.features import DOUBT, RISK, is_own
from sidecar.calibration.results import ScoreFigures, ThresholdChoice, ThresholdState
from sidecar.config.flag import Bounds, FlagRules
from sidecar.signals.registry import BOUGHT_SIGNALS, FREE_SIGNALS, RUN_SIGNALS

_SUGGESTED_RATE = 0.1


@dataclass(frozen=True)
class ThresholdView:
    """`lines` is None when the score takes no threshold, or no value parts its answers."""

    in_force: str
    side: str  # "above" or "below"
    chosen: ThresholdChoice | None
    lines: str | None
    effect: str


def threshold_view(
    service: str, figures: ScoreFigures, rules: FlagRules, state: ThresholdState, rate: float | None
) -> ThresholdView:
    score, side = figures.score, "below" if figures.direction == "low" else "above"
    wanted = _SUGGESTED_RATE if rate is None else rate
    chosen = min(figures.thresholds, key=lambda each: abs(each.review_rate - wanted), default=None)
    lines = _lines(service, score, side, chosen, rules) if chosen else None
    return ThresholdView(_in_force(score, side, rules, state), side, chosen, lines, _effect(score))


def number(value: float) -> str:
    """Every digit, so that the setting flags just what the page says."""
    return repr(value).removesuffix(".0")


def _in_force(score: str, side: str, rules: FlagRules, state: ThresholdState) -> str:
    if state.state in ("learned", "certified"):
        return f"A threshold that was {state.state} for this service, in place of the fixed rules."
    thresholds = rules.thresholds
    if score in (DOUBT, RISK):
        return "The fixed rules, which flag where the doubt with no labels is above 0.5."
    if (limit := (thresholds.active | thresholds.signals).get(score)) is not None:
        source = "as you set it" if score in thresholds.chosen else "the default"
        return f"It flags {_bounds(limit, side)}, {source}."
    if score in thresholds.signals or score in thresholds.scales:
        return "None: it is switched off."
    if score in FREE_SIGNALS and FREE_SIGNALS[score].weight:
        return "None of its own: it flags together with the other free signals."
    if score in BOUGHT_SIGNALS:
        return "None of its own: it flags when it has a finding that can be checked."
    return "None: by itself it flags nothing."


def _bounds(limit: float | Bounds, side: str) -> str:
    ends = limit.model_dump(exclude_none=True) if isinstance(limit, Bounds) else {side: limit}
    return " or ".join(f"{name} {number(value)}" for name, value in ends.items())


def _lines(
    service: str, score: str, side: str, chosen: ThresholdChoice, rules: FlagRules
) -> str | None:
    section, value = f"flag.services.{_key(service)}", number(chosen.threshold)
    if score in (DOUBT, RISK):
        return f"[{section}]\ntarget_flag_rate = {chosen.review_rate}"
    if is_own(score):
        value = f"{{{side} = {value}}}"
    elif score not in RUN_SIGNALS and score not in rules.thresholds.scales:
        return None
    # A target's threshold would overrule this one.
    no_target = f'[{section}]\ntarget_error_rate = "off"\n\n' if rules.has_target else ""
    return f"{no_target}[{section}.thresholds]\n{_key(score)} = {value}"


def _effect(score: str) -> str:
    if score in (DOUBT, RISK):
        return (
            "The sidecar then keeps the threshold at this rate itself, by the learned risk where "
            "there is one. It stays a little under the rate, to be sure of it."
        )
    return (
        "The other scores and signals still flag too. With a threshold set, labels no longer "
        "change this service's flags."
    )


def _key(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    return json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")
