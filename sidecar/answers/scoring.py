"""Turns a turn and its evidence into a scored answer. It stores nothing and calls no model."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from sidecar.answers.text.redacting import redact_record
from sidecar.calibration import Fitted, check_thresholds, decide_flag
from sidecar.config.settings import Settings
from sidecar.domain.answer import Status, StoredAnswer
from sidecar.domain.evidence import Evidence
from sidecar.domain.ids import draw
from sidecar.domain.record import Record
from sidecar.domain.scores import SCORE_VERSION, Assessment, FreeVerdict, Scores, Verdict
from sidecar.domain.turn import Turn
from sidecar.signals import UNKNOWN_SERVICE, Run, with_signals
from sidecar.signals.measuring import with_bought, without_bought
from sidecar.signals.own import check_signals
from sidecar.signals.registry import BOUGHT_SIGNALS, FREE_SIGNALS
from sidecar.traces import timed
from sidecar.uncertainty import assess
from sidecar.uncertainty.assessment import before_resampling

FittedLookup = Callable[[str, str | None], Fitted | None]

_NO_SCORES = Scores()
_SIGNAL_FIELDS = (
    "unmeasured",
    "findings",
    *(name for name in Assessment.__struct_fields__ if name.startswith("signal")),
)


class Scorer:
    """`fitted` gives the current calibration of a service and model."""

    def __init__(self, settings: Settings, fitted: FittedLookup = lambda *_: None) -> None:
        check_thresholds(settings.flag.thresholds)
        for service, own in settings.flag.services.items():
            check_thresholds(own.thresholds, f"flag.services.{service}")
        self._settings = settings
        self.fitted = fitted

    def draft(self, turn: Turn, evidence: Evidence, now: datetime) -> StoredAnswer:
        """A new answer with the papers' scores. Its free signals and its verdict are to come."""
        turn = timed(turn, now)
        assessment = assess(turn, evidence, self._settings.tools)
        audit_rate = self._settings.flag.of(turn.service).audit_rate
        return StoredAnswer(
            turn=turn,
            evidence=evidence,
            assessment=assessment,
            verdict=Verdict(),
            status=resting_status(turn, assessment),
            received_at=now,
            audit=draw("audit", turn.id) < audit_rate,
            audit_rate=audit_rate,
        )

    def draft_record(self, record: Record, now: datetime) -> StoredAnswer:
        check_signals(record.signals or {})
        turn, evidence, _ = redact_record(record, self._settings.privacy)
        return self.draft(turn, evidence, now)

    def score(self, turn: Turn, evidence: Evidence, now: datetime) -> StoredAnswer:
        """By itself, as if it were the first answer of its service."""
        return self._alone(self.draft(turn, evidence, now))

    def score_record(self, record: Record, now: datetime) -> StoredAnswer:
        return self._alone(self.draft_record(record, now))

    def rescore(self, scored: StoredAnswer, evidence: Evidence) -> StoredAnswer:
        """What rests on evidence, anew. Its free signals, its label and what was counted stay."""
        old, new = scored.assessment, assess(scored.turn, evidence, self._settings.tools)
        versions = {name: method for name, method in old.methods.items() if name in FREE_SIGNALS}
        kept = {name: getattr(old, name) for name in _SIGNAL_FIELDS}
        assessment = replace(new, methods=new.methods | versions, **kept)
        assessment = with_bought(assessment, Run(scored.turn, new.tools), evidence)
        return self.judged(
            replace(
                scored,
                evidence=evidence,
                assessment=assessment,
                status=resting_status(scored.turn, assessment),
                score_version=SCORE_VERSION,
            )
        )

    def judged(self, scored: StoredAnswer) -> StoredAnswer:
        """With the verdict of the moment on its assessment as it stands. It needs no text."""
        turn, assessment = scored.turn, scored.assessment
        flag, fitted = self._settings.flag.of(turn.service), self.fitted(turn.service, turn.model)
        verdict = decide_flag(assessment, flag, fitted, turn)
        if assessment.free_scores or not BOUGHT_SIGNALS.keys().isdisjoint(assessment.signals):
            free = decide_flag(before_resampling(without_bought(assessment)), flag, fitted, turn)
            verdict = replace(
                verdict, free=FreeVerdict(free.flagged, free.p_correct, free.fixed_doubt)
            )
        return replace(
            scored,
            verdict=verdict,
            status="resampling"
            if scored.status == "resampling"
            else resting_status(turn, assessment),
        )

    def _alone(self, draft: StoredAnswer) -> StoredAnswer:
        run = Run(draft.turn, draft.assessment.tools)
        assessment = with_signals(draft.assessment, run, UNKNOWN_SERVICE)
        return self.judged(replace(draft, assessment=assessment))


def resting_status(turn: Turn, assessment: Assessment) -> Status:
    """The status of an answer that has no job."""
    if not turn.replied:
        return "incomplete"
    measured = assessment.signals or assessment.scores != _NO_SCORES
    return "scored" if measured else "unscorable"
