"""Names each number by its score and its method, so that unlike numbers never share a column."""

from collections.abc import Mapping

from sidecar.domain.scores import HIGH_IS_CERTAIN, SCORE_NAMES, Assessment

# An assessment does not keep the method of a value that resampling replaced. Only the served
# reply's logprobs can have made it.
FREE_METHOD = "served"


def feature_name(measure: str, methods: Mapping[str, str]) -> str:
    source = "ensemble_certainty" if measure == "served_share" else measure
    return f"{measure}/{methods.get(measure) or methods.get(source, '')}"


def measure_of(feature: str) -> str:
    return feature.partition("/")[0]


def method_of(feature: str) -> str | None:
    return feature.partition("/")[2] or None


def features_of(assessment: Assessment) -> dict[str, float]:
    """Every score of an answer, and the free values that resampling replaced."""
    measures = assessment.measures()
    features = {
        feature_name(name, assessment.methods): value
        for name, value in measures.items()
        if value is not None
    }
    if assessment.free_scores is not None:
        for name in SCORE_NAMES:
            value = getattr(assessment.free_scores, name)
            if value is not None and value != measures[name]:
                features.setdefault(f"{name}/{FREE_METHOD}", value)
    return features


def doubt_line(measure: str, threshold: float) -> tuple[float, float]:
    """Offset and slope of the line that maps no doubt to 0 and the threshold to 1."""
    if measure in HIGH_IS_CERTAIN:
        slope = 1 / max(1 - threshold, 1e-6)
        return slope, -slope
    return 0.0, 1 / max(threshold, 1e-6)


def doubt(measure: str, value: float, threshold: float) -> float:
    offset, slope = doubt_line(measure, threshold)
    return offset + slope * value
