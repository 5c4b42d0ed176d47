"""Every metric, declared once. The tables in docs/metrics.md are written from this file."""

from dataclasses import dataclass
from typing import Literal, get_args

from sidecar.domain.evidence import METHODS
from sidecar.domain.job import OUTCOMES
from sidecar.domain.notice import CHANNELS, DESTINATIONS
from sidecar.domain.scores import Stage
from sidecar.metrics.coverage import COVERAGE, MISSING
from sidecar.signals.registry import FINDING_KINDS, RUN_SIGNALS, SIGNALS

Kind = Literal["counter", "histogram", "gauge"]
# What a figure is about, and so how the figures of several replicas combine.
Scope = Literal["process", "database"]


@dataclass(frozen=True, eq=False)
class Metric:
    """The values of `labels` come from traces or settings. `known` lists those of `fixed`."""

    name: str
    kind: Kind
    scope: Scope
    help: str
    labels: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    known: tuple[tuple[str, ...], ...] = ((),)
    buckets: tuple[float, ...] = ()

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.labels + self.fixed

    @property
    def series_each(self) -> int:
        """For one set of label values. A histogram also has +Inf, the sum and the count."""
        return len(self.buckets) + 3 if self.buckets else 1


ALL: list[Metric] = []

GROUP = ("service", "model")
_NATS = (0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5, 2.0, 3.0)
_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
_AMONG = ("all", "unflagged")
_WATCHED = ("release", "prompt", "model")
_BY_BASIS = {"kind": _WATCHED * 2, "basis": ("labels",) * 3 + ("signals",) * 3}
_TENTHS = tuple(tenth / 10 for tenth in range(1, 10))
# The free signals are counted by their findings: a histogram each would fill the cap on series.
_PAPERS = [signal for name, signal in SIGNALS.items() if name not in RUN_SIGNALS]
_SCORES = (*(signal.name for signal in _PAPERS), "doubt")


def _declare(
    name: str,
    kind: Kind,
    scope: Scope,
    help: str,
    labels: tuple[str, ...],
    fixed: dict[str, tuple[str, ...]],
    buckets: tuple[float, ...] = (),
) -> Metric:
    """The values of several fixed labels are read across, as the columns of a table."""
    known = tuple(zip(*fixed.values(), strict=True)) or ((),)
    ALL.append(Metric(f"sidecar_{name}", kind, scope, help, labels, tuple(fixed), known, buckets))
    return ALL[-1]


def _counter(name: str, help: str, *labels: str, **fixed: tuple[str, ...]) -> Metric:
    return _declare(f"{name}_total", "counter", "process", help, labels, fixed)


def _histogram(
    name: str, help: str, *labels: str, buckets: tuple[float, ...], **fixed: tuple[str, ...]
) -> Metric:
    return _declare(name, "histogram", "process", help, labels, fixed, buckets)


def _gauge(name: str, help: str, *labels: str) -> Metric:
    return _declare(name, "gauge", "process", help, labels, {})


def _stored(name: str, help: str, *labels: str, **fixed: tuple[str, ...]) -> Metric:
    return _declare(name, "gauge", "database", help, labels, fixed)


ANSWERS = _counter("answers", "Answers stored, each once.", *GROUP)
SETTLED = _counter(
    "settled",
    "Answers whose scores are final: covered, or else why no flag could be given.",
    *GROUP,
    coverage=tuple(COVERAGE),
)
FLAGGED = _counter("flagged", "Answers flagged, each once, when it settles.", *GROUP)
FLAG_REASONS = _counter(
    "flag_reasons",
    "Signals that flagged an answer; one answer can have several.",
    *GROUP,
    reason=(*(name for name in SIGNALS if name != "tool_confidence"), "risk"),
)
FLAG_STAGES = _counter(
    "flag_stages", "Flagged answers by the stage in doubt.", *GROUP, stage=get_args(Stage)
)
FINDINGS = _counter(
    "findings",
    "Settled answers with a finding of each code, in their own turn or in the user's reaction.",
    *GROUP,
    code=tuple(FINDING_KINDS),
)
DOUBT = _histogram("doubt_ratio", "The doubt of settled answers.", *GROUP, buckets=_TENTHS)
MISSING_SCORES = _counter(
    "missing_scores",
    "Settled answers that lack a score, and why.",
    *GROUP,
    score=tuple(score for score, reasons in MISSING.items() for _ in reasons),
    reason=tuple(reason for reasons in MISSING.values() for reason in reasons),
)
ENTROPY = _histogram(
    "entropy_nats",
    "The scores of settled answers that rise with doubt.",
    *GROUP,
    buckets=_NATS,
    score=tuple(signal.name for signal in _PAPERS if signal.unit == "nats"),
)
CERTAINTY = _histogram(
    "certainty_ratio",
    "The scores of settled answers that fall with doubt.",
    *GROUP,
    buckets=_SHARES,
    score=(*(signal.name for signal in _PAPERS if signal.unit == "share"), "p_correct"),
)
TOOL_ENTROPY = _histogram(
    "tool_entropy_nats", "The entropy of each tool call.", "service", "tool", buckets=_NATS
)
LABELS = _counter(
    "labels",
    "Changes of an answer's label, by the new label.",
    *GROUP,
    label=("correct", "incorrect", "withdrawn"),
)
FEEDBACK = _counter(
    "feedback",
    "Items of feedback other than repeats, and pending ones that expired.",
    result=("applied", "pending", "rejected", "expired"),
)
JOBS = _counter("jobs", "Resampling jobs that ended.", outcome=OUTCOMES)
TOKENS = _counter("tokens_spent", "Tokens spent on resampling, by the model that ran.", "backend")
METHOD_TOKENS = _counter(
    "method_tokens", "Tokens of the jobs that ran to their end, by method.", method=METHODS
)
DEAD_LETTERS = _counter(
    "dead_letters", "Messages set aside. The topic is empty for a staged trace.", "topic"
)
_REMOVALS = {
    "retention": ("text", "answers", "labels", "dead_letters"),
    "store_text": ("text",),
    "erasure": ("answers", "labels", "staged_traces", "dead_letters", "arrivals"),
    "redaction": ("matches",),
}
REMOVED = _counter(
    "removed",
    "What was removed for privacy. Arrivals are traces and records that came after their erasure.",
    what=tuple(what for removed in _REMOVALS.values() for what in removed),
    cause=tuple(cause for cause, removed in _REMOVALS.items() for _ in removed),
)
NOTIFICATIONS = _counter(
    "notifications",
    "Flagged answers delivered, in a message of their own or in a summary.",
    channel=("kafka", "webhook", "webhook"),
    outcome=("sent", "sent", "summarised"),
)
WRITTEN_BACK = _counter(
    "written_back",
    "Times that an answer's scores were written back, or were dropped and why.",
    channel=(*DESTINATIONS, *DESTINATIONS, "phoenix"),
    outcome=("sent",) * len(DESTINATIONS) + ("refused",) * len(DESTINATIONS) + ("unknown_span",),
)
FAILED_DELIVERIES = _counter(
    "failed_deliveries", "Tries to deliver notifications or scores that failed.", channel=CHANNELS
)
OVERFLOWS = _counter("overflows", "Times that a cap put something under the overflow value.")

BUILD = _gauge("build_info", "Always 1.", "version")
TASK_UP = _gauge("task_up", "Whether the last step of a background task worked.", "task")
DATABASE_UP = _gauge("database_up", "Whether this scrape could read the database in time.")
LAG = _gauge(
    "consumer_lag_messages", "Messages not yet stored, in this replica's partitions.", "topic"
)

QUEUE_DEPTH = _stored("queue_depth", "Resampling jobs that wait or run.")
QUEUE_AGE = _stored("queue_age_seconds", "The age of the oldest job. Absent when there is none.")
BUDGET_USED = _stored("budget_used_tokens", "Tokens spent or reserved in the last hour.")
BUDGET_LIMIT = _stored("budget_limit_tokens", "The cap on tokens in an hour.")
OUTBOX_DEPTH = _stored("outbox_depth", "Notifications and scores that wait.", channel=CHANNELS)
OUTBOX_AGE = _stored(
    "outbox_age_seconds",
    "The age of the oldest notification. Absent when there is none.",
    channel=CHANNELS,
)
PENDING_LABELS = _stored("pending_labels", "Labels that wait for their answers.")
LAST_DEAD_LETTER = _stored(
    "last_dead_letter_timestamp_seconds", "When the newest dead letter was set aside."
)
LABELLED = _stored(
    "labelled_answers",
    "Labelled answers in the calibration window.",
    *GROUP,
    label=("correct", "incorrect"),
)
ERROR_RATE = _stored(
    "error_rate", "The estimated share of wrong answers in traffic.", *GROUP, among=_AMONG
)
ERROR_RATE_LOW = _stored(
    "error_rate_low", "The low end of the error rate's 95% interval.", *GROUP, among=_AMONG
)
ERROR_RATE_HIGH = _stored(
    "error_rate_high", "The high end of the error rate's 95% interval.", *GROUP, among=_AMONG
)
TARGET_ERROR_RATE = _stored(
    "target_error_rate", "The most that may be wrong among unflagged answers.", *GROUP
)
AUROC = _stored(
    "auroc",
    "How well a score tells wrong from right, by its most labelled method. Doubt is label-free.",
    *GROUP,
    score=(*SIGNALS, "doubt", "risk"),
)
AUROC_LOW = _stored(
    "auroc_low", "The low end of the AUROC's 95% interval.", *GROUP, score=(*_SCORES, "risk")
)
CALIBRATION_ERROR = _stored(
    "calibration_error", "How far p_correct is from the held-out share of right answers.", *GROUP
)
JUDGE_AGREEMENT = _stored(
    "judge_agreement",
    "The share of correct or of incorrect answers on which the judge agrees with the label.",
    *GROUP,
    label=("correct", "incorrect"),
)
METHOD_GAIN = _stored(
    "method_auroc_gain", "What a method adds to the free signals' AUROC.", *GROUP, method=METHODS
)
TOKENS_PER_ERROR = _stored(
    "tokens_per_error", "A method's tokens for each error that it caught.", *GROUP, method=METHODS
)
DRIFT_DISTANCE = _stored(
    "drift_distance",
    "The KS distance between the newest answers and the rest of the window.",
    *GROUP,
    score=_SCORES,
)
DRIFTED = _stored(
    "drifted",
    "Whether a score has moved, or p_correct has stopped matching the labels.",
    *GROUP,
    score=(*_SCORES, "p_correct"),
)
THRESHOLD_STATE = _stored(
    "threshold_state",
    "1 for the state that the flag's threshold is in, and 0 for the others.",
    *GROUP,
    state=("fixed", "learned", "waiting", "certified"),
)
LABELS_NEEDED = _stored(
    "threshold_labels_needed", "Labels still needed to certify a threshold.", *GROUP
)
FITTED_AT = _stored("calibration_timestamp_seconds", "When the calibration was fitted.", *GROUP)
RELEASE_WORSE = _stored(
    "release_worse",
    "Whether a service's new release, prompt or model is worse than the one before it.",
    *("service", "release"),
    kind=_WATCHED,
)
RELEASE_DIFFERENCE = _stored(
    "release_difference",
    "A new release's error rate, or by signals its trouble score, less that of the one before.",
    "service",
    **_BY_BASIS,
)
RELEASE_DIFFERENCE_LOW = _stored(
    "release_difference_low",
    "The low end of that difference's interval, which holds however often it is read.",
    "service",
    **_BY_BASIS,
)
RELEASE_DIFFERENCE_HIGH = _stored(
    "release_difference_high", "The high end of the same interval.", "service", **_BY_BASIS
)
OMITTED_GROUPS = _stored(
    "omitted_calibrations", "Services and models whose calibration figures a cap leaves out."
)
