"""Names each number by its score and its method, so that unlike numbers never share a column."""

from collections.abc import Mapping

from sidecar.domain.scores import Assessment
from sidecar.signals.registry import SIGNALS

# Resampling replaces these scores. Their free values came from the served reply's logprobs.
REPLACED = ("predictive_entropy", "sta_p")

RISK = "risk"
RISK_FEATURE = f"{RISK}/"
DOUBT = "doubt"
DOUBT_FEATURE = f"{DOUBT}/label_free"

# An own signal's name may hold the character that ends a name.
_ESCAPED_SLASH = "%2F"


def feature_name(measure: str, methods: Mapping[str, str]) -> str:
    return f"{measure.replace('/', _ESCAPED_SLASH)}/{methods.get(measure, '')}"


def free_name(measure: str, methods: Mapping[str, str]) -> str:
    """The feature of a replaced score's free value. A sum keeps the mark of the tools' settings."""
    _, plus, mark = methods.get("tool_entropy", "").partition("+")
    return f"{measure}/served" + (plus + mark if measure == "sta_p" else "")


def measure_of(feature: str) -> str:
    return feature.partition("/")[0].replace(_ESCAPED_SLASH, "/")


def is_own(measure: str) -> bool:
    """Whether it is a team's own signal, whose scale and direction only labels can tell."""
    return measure not in SIGNALS and measure not in (RISK, DOUBT)


def falls_with_doubt(measure: str) -> bool:
    return measure in SIGNALS and SIGNALS[measure].direction == "low"


def method_of(feature: str) -> str | None:
    return feature.partition("/")[2] or None


def features_of(assessment: Assessment) -> dict[str, float]:
    """Every score and signal of an answer, and the free values that resampling replaced."""
    features = {
        feature_name(measure, assessment.methods): value
        for measure, value in (assessment.signals | assessment.measures()).items()
        if value is not None
    }
    if assessment.free_scores is not None:
        for measure in REPLACED:
            if (value := getattr(assessment.free_scores, measure)) is not None:
                features.setdefault(free_name(measure, assessment.methods), value)
    return features


def doubt_line(measure: str, threshold: float) -> tuple[float, float]:
    """Offset and slope of the line that maps no doubt to 0 and the threshold to 1."""
    if falls_with_doubt(measure):
        slope = 1 / max(1 - threshold, 1e-6)
        return slope, -slope
    return 0.0, 1 / max(threshold, 1e-6)


def doubt(measure: str, value: float, threshold: float) -> float:
    offset, slope = doubt_line(measure, threshold)
    return offset + slope * value
