"""How to read the uncertainty of one tool."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sidecar.config.section import Section
from sidecar.domain.scores import ToolKind

Scale = Literal["probability", "percent", "logit", "cosine", "bm25", "distance"]
ValuePath = Annotated[str, Field(min_length=1)]

_KINDS_OF_SETTING = {
    "path": ("categorical", "retrieval", "regression"),
    "scale": ("categorical", "retrieval"),
    "temperature": ("categorical", "retrieval"),
    "labels": ("categorical",),
    "classes": ("categorical",),
    "accuracy": ("categorical",),
    "std": ("regression",),
    "interval": ("regression",),
    "resolution": ("regression",),
}
_RETRIEVAL_SCALES = ("cosine", "bm25", "distance")


class ToolSettings(Section):
    kind: ToolKind | None = None
    """Overrides the kind that is read from the tool's output."""
    path: ValuePath | None = None
    """Where in the result to look, such as `output.probs` or `hits.*.rank`."""
    scale: Scale | None = None
    """What the numbers are. `bm25` stands for any unbounded score; a lower `distance` is better."""
    temperature: float | None = Field(None, ge=1e-9)
    """Of the softmax over scores or logits. Above 1, it flattens a classifier's probabilities."""
    labels: tuple[str, ...] = ()
    """A classifier's classes, in the order of its unnamed probabilities."""
    accuracy: float | None = Field(None, gt=0, le=1)
    """How often a classifier that gives only a label is right."""
    classes: int | None = Field(None, ge=2)
    """How many classes share the errors of `accuracy`. By default the number of `labels`, or 2."""
    resolution: float | None = Field(None, gt=0)
    """The smallest difference in a regression's output that matters, in its own unit."""
    std: Annotated[float, Field(ge=0)] | ValuePath | None = None
    """A regression's standard deviation, or the path to it."""
    interval: ValuePath | None = None
    """The path to a regression's interval: `[low, high]`, or an object with both ends."""
    coverage: float = Field(0.95, gt=0, lt=1)
    """The probability that the interval holds."""

    @property
    def implied_kind(self) -> ToolKind | None:
        """The kind that was set, or else the only one that the other settings fit."""
        if self.kind:
            return self.kind
        if self.resolution or self.interval or self.std is not None:
            return "regression"
        if self.accuracy or self.labels or self.classes:
            return "categorical"
        return "retrieval" if self.scale in _RETRIEVAL_SCALES else None

    @model_validator(mode="after")
    def _check_that_settings_agree(self) -> Self:
        kind = self.implied_kind
        for name, kinds in _KINDS_OF_SETTING.items():
            if kind and kind not in kinds and getattr(self, name) not in (None, ()):
                raise ValueError(f"`{name}` does not apply to a tool of kind {kind}")
        if kind == "categorical" and self.scale in _RETRIEVAL_SCALES:
            raise ValueError("a classifier's `scale` is probability, percent or logit")
        if kind == "regression" and not self.resolution:
            raise ValueError("a regression needs `resolution`, the least difference that matters")
        if self.interval and self.std is not None:
            raise ValueError("set `std` or `interval`, not both")
        return self
