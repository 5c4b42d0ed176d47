"""Turns a turn and its evidence into a scored answer. It stores nothing and calls no model."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from sidecar.calibration import Fitted, judge
from sidecar.config.settings import Settings
from sidecar.domain.answer import Scored, Status
from sidecar.domain.evidence import Evidence
from sidecar.domain.record import Record
from sidecar.domain.scores import SCORE_VERSION, Assessment, Scores, Verdict
from sidecar.domain.turn import Turn
from sidecar.domain.values import draw
from sidecar.signals import UNKNOWN_SERVICE, Run, with_signals
from sidecar.traces import turn_of
from sidecar.uncertainty import assess, evidence_of

FittedLookup = Callable[[str, str | None], Fitted | None]

_NO_SCORES = Scores()


class Scorer:
    """`fitted` gives the current calibration of a service and model."""

    def __init__(self, settings: Settings, fitted: FittedLookup = lambda *_: None) -> None:
        self._settings = settings
        self.fitted = fitted

    def score(self, turn: Turn, evidence: Evidence, now: datetime) -> Scored:
        assessment, verdict = self._measure(turn, evidence)
        audit_rate = self._settings.flag.audit_rate
        return Scored(
            turn=turn,
            evidence=evidence,
            assessment=assessment,
            verdict=verdict,
            status=resting_status(turn, assessment),
            received_at=now,
            audit=draw("audit", turn.id) < audit_rate,
            audit_rate=audit_rate,
        )

    def score_record(self, record: Record, now: datetime) -> Scored:
        return self.score(turn_of(record), evidence_of(record), now)

    def rescore(self, scored: Scored, evidence: Evidence) -> Scored:
        """Score again. Its audit draw, its label and what has been counted stay as they are."""
        assessment, verdict = self._measure(scored.turn, evidence)
        return replace(
            scored,
            evidence=evidence,
            assessment=assessment,
            verdict=verdict,
            status=resting_status(scored.turn, assessment),
            score_version=SCORE_VERSION,
        )

    def _measure(self, turn: Turn, evidence: Evidence) -> tuple[Assessment, Verdict]:
        assessment = assess(turn, evidence, self._settings.tools)
        assessment = with_signals(assessment, Run(turn, assessment.tools), UNKNOWN_SERVICE)
        fitted = self.fitted(turn.service, turn.model)
        return assessment, judge(assessment, self._settings.flag, fitted)


def resting_status(turn: Turn, assessment: Assessment) -> Status:
    """The status of an answer that has no job."""
    if not turn.replied:
        return "incomplete"
    measured = assessment.signals or assessment.scores != _NO_SCORES
    return "scored" if measured else "unscorable"
