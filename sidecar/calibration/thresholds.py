"""The fixed thresholds, and the stage most in doubt."""

from collections.abc import Mapping

from sidecar.calibration.features import doubt
from sidecar.config.flag import ThresholdSettings
from sidecar.domain.scores import HIGH_IS_CERTAIN, Assessment, Stage
from sidecar.uncertainty.tools.choices import entropy_of_an_error, known_entropy

Measures = Mapping[str, float | None]

# Samples that agree in meaning clear an answer whose wording alone was unsure.
_GIVES_WAY_TO = {
    "predictive_entropy": ("sta_s", "semantic_entropy", "sta_p", "marginal_entropy"),
    "semantic_entropy": ("sta_s",),
    "sta_p": ("sta_s", "marginal_entropy"),
    "sta_s": ("marginal_entropy",),
    "tool_entropy": ("sta_s", "marginal_entropy"),
}
_SUMS = {"sta_p": "predictive_entropy", "sta_s": "semantic_entropy"}
_HOLD_THE_TOOL = ("tool_entropy", "sta_p", "sta_s")
# Doubt flows downstream, so a later stage is named only when it is this much more doubtful.
_DOWNSTREAM_MARGIN = 1.25


def measures_to_flag(
    assessment: Assessment, thresholds: ThresholdSettings
) -> dict[str, float | None]:
    """The values that the thresholds are compared with.

    They are the published scores, but for the tools' part. Where a tool is unknown, the others
    give a lower bound. A default threshold goes by the chance of an error, and not by the sum.
    """
    measures = assessment.measures()
    published, readings = measures["tool_entropy"], assessment.tools
    if published is not None and not any(reading.chance_right is not None for reading in readings):
        return measures
    summed, by_chance = known_entropy(readings), entropy_of_an_error(readings)

    def tool_part(name: str) -> float:
        return summed if name in thresholds.model_fields_set else by_chance

    if published is not None or summed or by_chance:
        measures["tool_entropy"] = tool_part("tool_entropy")
    for name, part in _SUMS.items():
        if (answer := measures[part]) is None:
            continue
        # With nothing to add, the part that flags is a better reason than a sum that is null.
        is_idle = measures["tool_entropy"] is None and name not in thresholds.model_fields_set
        if not (is_idle and _flags(part, answer, thresholds)):
            measures[name] = answer + tool_part(name)
    return measures


def _flags(measure: str, value: float, thresholds: ThresholdSettings) -> bool:
    return measure in thresholds.active and _past(measure, value, thresholds.active[measure])


def crossed(measures: Measures, thresholds: ThresholdSettings) -> tuple[str, ...]:
    """The scores that flag.

    A component flags only if its threshold was configured, or no combined score is available.
    """
    usable = {name: value for name in thresholds.active if (value := measures[name]) is not None}
    past = [name for name, value in usable.items() if _past(name, value, thresholds.active[name])]
    if not past:
        return ()
    chosen = thresholds.model_fields_set
    silent = {name for name in past if any(f in usable for f in _GIVES_WAY_TO.get(name, ()))}
    # Marginal entropy replays one document at a time, so it cannot clear the recorded request.
    if "sta_s" in silent and "sta_s" not in chosen:
        silent.discard("semantic_entropy")
    # The default for sta_p leaves room for wording, so it cannot clear a doubtful tool.
    if "sta_p" in past or ("sta_p" in usable and "sta_p" in chosen):
        silent.add("tool_entropy")
    return tuple(name for name in past if name in chosen or name not in silent)


def _past(measure: str, value: float, threshold: float) -> bool:
    return value < threshold if measure in HIGH_IS_CERTAIN else value > threshold


def stage_doubts(measures: Measures, thresholds: ThresholdSettings) -> dict[Stage, float]:
    """Each stage's doubt, in order: 0 is none, and 1 is at the threshold."""

    def largest(*names: str) -> float:
        doubts = [
            doubt(n, v, thresholds.scales[n]) for n in names if (v := measures[n]) is not None
        ]
        return max(doubts) if doubts else 0.0

    by_meaning = measures["semantic_entropy"] is not None
    tool = largest("tool_entropy")
    answer = largest("semantic_entropy" if by_meaning else "predictive_entropy")
    if measures["marginal_entropy"] is not None and "marginal_entropy" in thresholds.active:
        # A tool's doubt counts as far as it reaches the answer. The rest is the model's own.
        marginal = largest("marginal_entropy")
        answer = max(answer, marginal - tool)
        if thresholds.model_fields_set.isdisjoint(_HOLD_THE_TOOL):
            tool = min(tool, marginal)
    return {
        "call": largest("ensemble_certainty", "served_share", "call_confidence"),
        "tool": tool,
        "answer": answer,
    }


def stage_in_doubt(measures: Measures, thresholds: ThresholdSettings) -> Stage | None:
    doubts = stage_doubts(measures, thresholds)
    most = max(doubts.values())
    if most < 1e-9:
        return None
    enough = max(1.0, most / _DOWNSTREAM_MARGIN) if most > 1 else most
    return next(stage for stage, value in doubts.items() if value >= enough)
