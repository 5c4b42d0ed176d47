"""What a signal declares about itself, and what measuring it gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sidecar.domain.evidence import Evidence, Method
from sidecar.domain.findings import StoredFinding
from sidecar.domain.scores import Stage
from sidecar.signals.run import Run

Need = Literal[
    "text",
    "english",
    "next_message",
    "neighbours",
    "logprobs",
    "samples",
    "votes",
    "probabilities",
    "judgement",
    "step_votes",
]


class Measurement(NamedTuple):
    """A value with its findings, or no value and the code of the reason."""

    value: float | None
    findings: tuple[StoredFinding, ...] = ()
    reason: str | None = None
    method: str | None = None  # How a bought value was made. Unlike ones are never pooled.


def counted(findings: Iterable[StoredFinding]) -> Measurement:
    found = tuple(findings)
    return Measurement(len(found), found)


def unmeasured(reason: str) -> Measurement:
    return Measurement(None, reason=reason)


class FindingKind(NamedTuple):
    title: str
    message: str  # May hold {tool}, {detail} and {category}.
    # A `note` is often right, and never flags by itself. A `suspect` flags when the run as a whole
    # stands out. In the answer's own turn, `strong` flags unless the service does it all the time,
    # and `decisive` always does.
    severity: Literal["note", "suspect", "strong", "decisive"] = "suspect"


@dataclass(frozen=True, kw_only=True)
class Signal:
    name: str
    title: str
    description: str
    stage: Stage
    unit: Literal["count", "share", "nats"]
    # Raise it when the meaning of the value changes. Calibration then learns this signal anew.
    version: int = 1
    direction: Literal["high", "low"] = "high"  # The end that is doubtful.
    needs: tuple[Need, ...] = ("text",)
    # None for the papers' scores, which `sidecar.uncertainty.assess` works out together.
    measure: Callable[[Run], Measurement] | None = None
    # In its place, for a signal that is read from what model calls bought.
    read: Callable[[Run, Evidence], Measurement] | None = None
    weight: float = 0.0  # Its part in the doubt before there are labels.
    typical: float = 0.0  # Its usual value, until the service has shown its own.
    findings: Mapping[str, FindingKind] = field(default_factory=dict)  # By code.
    reasons: Mapping[str, str] = field(default_factory=dict)  # Its own reasons for null, by code.

    @property
    def method(self) -> Method:
        """What pays for it, where model calls made it."""
        if "judgement" in self.needs:
            return "judge"
        if "step_votes" in self.needs:
            return "steps"
        return "votes" if self.stage == "call" else "samples"
