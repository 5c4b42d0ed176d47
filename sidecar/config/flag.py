"""When an answer is flagged."""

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


class ThresholdSettings(Section):
    """An entropy flags above its threshold and a share below it. `"off"` switches one off."""

    tool_entropy: Nats = 0.6
    """About a 70/30 classifier. Unless set, it gives way to the sums that hold it."""
    predictive_entropy: Nats = 1.0
    """Unless set, it gives way to `sta_p` and to the scores of meaning."""
    semantic_entropy: Nats = 0.6
    """About seven samples against three. Unless set, it gives way to `sta_s`."""
    sta_p: Nats = 1.0
    """Unless set, it gives way to `sta_s`."""
    sta_s: Nats = 0.6
    """Tool entropy plus semantic entropy."""
    marginal_entropy: Nats = 0.6
    """Where it is measured, `tool_entropy` and both sums give way to it, unless they are set."""
    ensemble_certainty: Share = 0.65
    """The winner's share of the votes."""
    served_share: Share = 0.5
    """The served choice's share of the votes. A choice that loses the vote is below 0.5."""
    call_confidence: Share = 0.7
    """The probability of the tool call or the route, from its logprobs."""

    @cached_property
    def active(self) -> dict[str, float]:
        """The thresholds that are switched on."""
        return {name: limit for name, limit in self.model_dump().items() if limit is not None}

    @cached_property
    def scales(self) -> dict[str, float]:
        """A yardstick for every score: its threshold, or the default where that is off."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        return defaults | self.active


class FlagSettings(Section):
    target_error_rate: float | None = Field(None, gt=0, lt=1)
    """The most that may be wrong among unflagged answers. Needs labels."""
    target_flag_rate: float | None = Field(None, gt=0, lt=1)
    """The most of the traffic that may be flagged. Needs no labels."""
    confidence: float = Field(0.95, ge=0.5, lt=1)
    """How sure the sidecar must be that a learned threshold meets the target."""
    audit_rate: float = Field(0.05, ge=0, le=1)
    """The share of answers drawn for review whatever their scores."""
    thresholds: ThresholdSettings = ThresholdSettings()

    @property
    def goal(self) -> Goal:
        return self.target_error_rate, self.target_flag_rate, self.confidence

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.target_error_rate is not None and self.target_flag_rate is not None:
            raise ValueError("set target_error_rate or target_flag_rate, not both")
        return self
