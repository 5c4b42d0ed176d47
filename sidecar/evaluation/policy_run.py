"""One sidecar of an evaluation: the product's own intake, store, worker and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sidecar.answers.context import Context
from sidecar.calibration.features import RISK
from sidecar.calibration.traffic import Floats
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import SidecarError
from sidecar.domain.ids import draw
from sidecar.domain.scores import MEASURES
from sidecar.evaluation.asking import Graded
from sidecar.evaluation.backends import JournalledBackends
from sidecar.evidence.worker import ResampleWorker
from sidecar.ingest.intake import FeedbackMessage, accept_feedback, accept_payloads
from sidecar.store import answers
from sidecar.store.schema import migrate
from sidecar.traces import read_payload


@dataclass(frozen=True)
class PolicyScores:
    """What one sidecar made of the answers, in their order. A missing score is NaN."""

    answers: Sequence[StoredAnswer]
    columns: dict[str, Floats]
    reasons: dict[str, str]  # Why a score is missing, for one of the answers that lack it.

    @property
    def tokens(self) -> Floats:
        return np.array([each.evidence.tokens for each in self.answers], dtype=float)


class PolicyRun:
    def __init__(self, settings: Settings, backends: JournalledBackends) -> None:
        self._context = Context(settings)
        self._backends = backends
        migrate(self._context.database)
        self._worker = ResampleWorker(self._context, backends.stop, backends=backends)

    def close(self) -> None:
        self._context.database.close()

    def score(self, batch: Sequence[Graded]) -> None:
        """Take the traces in as OTLP, and run the jobs that the policy gives them."""
        payload = read_payload(b"".join(each.export for each in batch), "traces", "protobuf")
        if refusals := accept_payloads(self._context, [payload])[0]:
            raise SidecarError(f"the sidecar refused a trace: {refusals[0]}")
        while self._worker.step():
            if self._backends.failure:
                raise self._backends.failure

    def measure(self, graded: Sequence[Graded]) -> PolicyScores:
        """Send the truth as feedback, and read the scores with the cross-validated risk."""
        context = self._context
        labels = [
            {"trace_id": each.trace_id, "correct": each.correct, "true_label": each.truth}
            for each in graded
        ]
        accept_feedback(context, [FeedbackMessage(labels, context.clock())], "evaluation")
        with context.database.read() as connection:
            found = {s.turn.trace_id: s for s in answers.newest(connection, (), len(graded) + 1)}
        if len(found) != len(graded):
            raise SidecarError(
                f"{len(graded)} traces gave {len(found)} answers; unset the OTEL_ variables"
            )
        scored = [found[each.trace_id] for each in graded]
        measures = [each.assessment.measures() for each in scored]
        columns = {name: np.array([m[name] for m in measures], dtype=float) for name in MEASURES}
        reasons = {name: why for s in scored for name, why in s.assessment.unavailable.items()}
        window = context.reports.window((scored[0].turn.service, scored[0].turn.model or ""))
        # Calibration knows an answer by its sample key, which SQLite's JSON rounds.
        sample_keys = np.array([draw("lot", each.id) for each in scored])
        rows = np.abs(window.traffic.sample_key - sample_keys[:, None]).argmin(axis=1)
        columns[RISK] = window.risk.values[rows]
        reasons |= {RISK: window.risk.reason} if window.risk.reason else {}
        return PolicyScores(scored, columns, reasons)
