"""When an answer is flagged."""

import difflib
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from sidecar.config.section import Section


def _number_or_off(value: Any) -> Any:
    if value is False or (isinstance(value, str) and value.strip().lower() in ("off", "false")):
        return None
    if value is True:
        raise ValueError('write a number, or "off"')
    return value


Nats = Annotated[Annotated[float, Field(ge=0)] | None, BeforeValidator(_number_or_off)]
Share = Annotated[Annotated[float, Field(ge=0, le=1)] | None, BeforeValidator(_number_or_off)]
Goal = tuple[float | None, float | None, float]  # The two targets, and the confidence.


class Bounds(Section):
    above: float | None = None
    """The signal flags above this value."""
    below: float | None = None
    """The signal flags below this value."""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give above or below")
        if self.above is not None and self.below is not None and self.below > self.above:
            raise ValueError("below is more than above, which would flag every answer")
        return self


Limit = Annotated[Annotated[float, Field(ge=0)] | None, BeforeValidator(_number_or_off)]


class ThresholdSettings(Section):
    """An entropy flags above its threshold and a share below it. `"off"` switches one off.

    Once any is set to a number, labels change the flags only through a target.
    """

    tool_entropy: Nats = 0.6
    """The default flags a classifier that is about 70% sure, or less."""
    predictive_entropy: Nats = 1.0
    """Unless you set it, it flags only when there is no combined or semantic score."""
    semantic_entropy: Nats = 0.6
    """The default flags samples that split about seven to three, or more evenly."""
    sta_p: Nats = 1.0
    """Tool entropy plus predictive entropy."""
    sta_s: Nats = 0.6
    """Tool entropy plus semantic entropy."""
    marginal_entropy: Nats = 0.6
    """Where it is measured, it replaces the default thresholds of `tool_entropy` and both sums."""
    ensemble_certainty: Share = 0.65
    """The winner's share of the votes."""
    served_share: Share = 0.5
    """The served choice's share of the votes. A choice that loses the vote is below 0.5."""
    call_confidence: Share = 0.7
    """The probability of the tool call or the route, from its logprobs."""
    free: dict[str, Limit] = {}
    """Free signals, each a number or `"off"`. Their names can stand directly in this section."""
    own: dict[str, Bounds] = {}
    """Your own signals. `NAME = {below = 0.3}` can stand directly in `[flag.thresholds]`."""

    @cached_property
    def active(self) -> dict[str, float]:
        """The thresholds of the papers' scores that are switched on."""
        limits = {name: getattr(self, name) for name in _SCORES}
        return {name: limit for name, limit in limits.items() if limit is not None}

    @cached_property
    def scales(self) -> dict[str, float]:
        """A yardstick for every score: its threshold, or the default where that is off."""
        return {name: type(self).model_fields[name].default for name in _SCORES} | self.active

    @cached_property
    def signals(self) -> dict[str, float | Bounds | None]:
        return {**self.free, **self.own}

    @cached_property
    def chosen(self) -> tuple[str, ...]:
        """The scores and signals that were given a threshold, rather than left or switched off."""
        scores = (name for name in self.active if name in self.model_fields_set)
        return (*scores, *(name for name, limit in self.signals.items() if limit is not None))

    @model_validator(mode="before")
    @classmethod
    def _sort_signals(cls, given: Any) -> Any:
        """The signals' names are checked later, where their registry is known."""
        if not isinstance(given, dict):
            return given
        result = {name: value for name, value in given.items() if name in cls.model_fields}
        for name in (name for name in given if name not in cls.model_fields):
            value = given[name]
            if isinstance(value, dict):
                table = "own"
            elif _is_misplaced(name):
                result[name] = value  # It is refused like any other unknown setting.
                continue
            else:
                table = "free"
            if isinstance(named := result.get(table, {}), dict):
                result[table] = named | {name: value}
        return result


_SCORES = tuple(name for name in ThresholdSettings.model_fields if name not in ("free", "own"))


def _is_misplaced(name: str) -> bool:
    """A misspelt score, or a key of `[flag]`."""
    return name in FlagSettings.model_fields or bool(
        difflib.get_close_matches(name, _SCORES, 1, 0.8)
    )


Target = Annotated[Annotated[float, Field(gt=0, lt=1)] | None, BeforeValidator(_number_or_off)]
_TARGETS = ("target_error_rate", "target_flag_rate")


class FlagRules(Section):
    target_error_rate: Target = None
    """The largest share of unflagged answers that may be wrong. It needs labels."""
    target_flag_rate: Target = None
    """The largest share of answers that may be flagged. It needs no labels."""
    confidence: float = Field(0.95, ge=0.5, lt=1)
    """How sure the sidecar must be that a learned threshold meets the target."""
    audit_rate: float = Field(0.05, ge=0, le=1)
    """The share of answers in the audit sample, which is chosen at random for review."""
    thresholds: ThresholdSettings = ThresholdSettings()

    @property
    def goal(self) -> Goal:
        return self.target_error_rate, self.target_flag_rate, self.confidence

    @property
    def has_target(self) -> bool:
        return self.target_error_rate is not None or self.target_flag_rate is not None

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_error_rate is not None and self.target_flag_rate is not None:
            raise ValueError("set target_error_rate or target_flag_rate, not both")
        return self


class FlagSettings(FlagRules):
    services: dict[str, FlagRules] = {}
    """For one service, any key of `[flag]` and, in `[flag.services.NAME.thresholds]`, any
    threshold. The rest comes from `[flag]`. A target of its own, or `"off"`, replaces either
    target there."""

    def of(self, service: str) -> FlagRules:
        return self._of_services.get(service, self)

    @cached_property
    def _of_services(self) -> dict[str, FlagRules]:
        """Merged from what was set alone, since setting a threshold changes its role."""
        merged = {}
        for service, rules in self.services.items():
            shared = self.model_dump(exclude_unset=True, exclude={"services"})
            own = rules.model_dump(exclude_unset=True)
            if not own.keys().isdisjoint(_TARGETS):
                shared |= dict.fromkeys(_TARGETS)
            limits = _by_name(shared.get("thresholds", {})) | _by_name(own.get("thresholds", {}))
            merged[service] = FlagRules.model_validate(shared | own | {"thresholds": limits})
        return merged


def _by_name(thresholds: dict[str, Any]) -> dict[str, Any]:
    scores = {name: limit for name, limit in thresholds.items() if name in _SCORES}
    return {**scores, **thresholds.get("free", {}), **thresholds.get("own", {})}
