"""A comparison in plain sentences, for the API, the terminal and the pages."""

from collections.abc import Iterator

from sidecar.calibration.comparison.judging import direction
from sidecar.calibration.comparison.results import Basis, ServiceComparison
from sidecar.calibration.results import Estimate
from sidecar.signals.comparable import TURNS

FIGURES: dict[Basis, str] = {"labels": "error rate", "signals": "trouble score"}
_MEANING = (
    "The figures describe the answers that each side gave. If the sides got different requests, "
    "that can be the cause, and only a random split of the traffic rules it out."
)
_SIGNALS_MEANING = (
    "The trouble score runs from 0 to 100, and grows with an answer's findings and with the length "
    "of its conversation. It is no error rate: labels give that."
)


def figure(basis: Basis, value: float) -> str:
    """The trouble score is written in points, so that nobody takes it for a share of errors."""
    return f"{value:.0%}" if basis == "labels" else f"{100 * value:.0f}"


def with_interval(basis: Basis, estimate: Estimate) -> str:
    match estimate:
        case Estimate(float(value), float(low), float(high)):
            return f"{figure(basis, value)} ({figure(basis, low)} to {figure(basis, high)})"
    return "unknown"


def points(change: Estimate) -> str:
    match change:
        case Estimate(float(value), float(low), float(high)):
            return f"{100 * value:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
    return "unknown"


def movement(compared: ServiceComparison) -> str:
    """Such as "the error rate rose from 7% to 33%"."""
    a, b = (compared.figure(side).estimate or 0.0 for side in (compared.a, compared.b))
    moved = {"worse": "rose", "better": "fell", "unclear": "went"}[compared.verdict]
    basis = compared.basis
    return f"the {FIGURES[basis]} {moved} from {figure(basis, a)} to {figure(basis, b)}"


def summary(compared: ServiceComparison) -> str:
    a, b = _titles(compared)
    b = b[0].upper() + b[1:]
    if compared.difference.estimate is None:
        return f"{b} cannot be compared with {a} yet: {compared.difference.reason}."
    verdict = "not clearly different from" if compared.verdict == "unclear" else compared.verdict
    than = "" if compared.verdict == "unclear" else " than"
    return (
        f"{b} is {verdict}{than} {a}: {movement(compared)}, "
        f"a difference of {points(compared.difference)}."
    )


def notes(compared: ServiceComparison) -> Iterator[str]:
    by_signals = direction(compared.trouble_score_difference)
    if compared.basis == "signals":
        why = compared.error_rate_difference.reason or "they leave it open, and the signals do not"
        yield f"Labels do not decide this: {why}."
        yield _SIGNALS_MEANING
    elif by_signals not in ("unclear", compared.verdict):
        yield f"By signals alone it would be {by_signals}, which the labels do not bear out."
    if TURNS in compared.signals_left_out:
        yield "Here the trouble score is of the findings alone, without the conversations' length."
    if names := ", ".join(name for name in compared.signals_left_out if name != TURNS):
        yield f"The trouble score leaves out what was measured on one side only: {names}."
    if compared.requests:
        shift, (a, b) = compared.requests[0], _titles(compared)
        yield (
            f"The sides got different requests, which may be the cause: “{shift.word}” is in "
            f"{shift.a:.0%} of those of {a}, and in {shift.b:.0%} of those of {b}."
        )
    else:
        yield _MEANING


def _titles(compared: ServiceComparison) -> tuple[str, str]:
    if compared.by == "time":
        return "period A", "period B"
    return f"{compared.by} {compared.a.name}", f"{compared.by} {compared.b.name}"
