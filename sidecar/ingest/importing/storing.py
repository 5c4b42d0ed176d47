"""Stores an import's batches, and keeps count of what they held."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from sidecar.answers.context import Context
from sidecar.answers.text.redacting import redact_parts, redact_record
from sidecar.domain.feedback import Evaluation, FeedbackEvent
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.written_scores import NAMES
from sidecar.ingest.evaluations import read_evaluations
from sidecar.ingest.files import FileItem, RefusedInput
from sidecar.ingest.intake import store_judgements
from sidecar.ingest.isolating import accept_slices
from sidecar.ingest.records import prepared_record
from sidecar.ingest.staging import score_quiet
from sidecar.store import answers, retention
from sidecar.traces import Payload
from sidecar.traces.otlp.items import UNKNOWN_SERVICE
from sidecar.traces.rows.langfuse import TRACE_ROW

# A person's score of one of these names can only mean one thing.
_PLAIN_NAMES = ("correct", "correctness")
_ALIKE_SHOWN = 10


class ImportOptions(Struct, frozen=True):
    service: str | None = None  # For what names no service of its own.
    labels: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()


@dataclass
class ImportCounts:
    trace_ids: set[str] = field(default_factory=set)
    record_ids: set[str] = field(default_factory=set)
    spans: int = 0
    trace_rows: int = 0  # Among the spans: Langfuse's rows of whole traces, which hold no call.
    refused: int = 0
    labels: int = 0
    signals: int = 0
    waiting: int = 0  # Labels and signals that found no answer.
    # Scores that were left out, by name and by whether a person gave them.
    unused: Counter[tuple[str, bool]] = field(default_factory=Counter)


class Importer:
    """`tell` gets a message for each thing that is refused."""

    def __init__(
        self, context: Context, options: ImportOptions, tell: Callable[[str], None]
    ) -> None:
        self.context, self.options, self.tell = context, options, tell
        self.counts = ImportCounts()
        self._reasons: Counter[str] = Counter()

    def prepared(self, found: FileItem | RefusedInput) -> Payload:
        """With its service, and redacted, since it will wait in a file."""
        if isinstance(found, RefusedInput):
            self._refuse_alike(found)
            return Payload()
        parts, records, service = found.payload.parts, found.payload.records, self.options.service
        if service:
            parts = [
                replace(part, service=service) if part.service == UNKNOWN_SERVICE else part
                for part in parts
            ]
            records = [replace(each, service=each.service or service) for each in records]
        privacy = self.context.settings.privacy
        parts = redact_parts(parts, privacy).parts
        prepared = [prepared_record(each, *redact_record(each, privacy)[:2]) for each in records]
        return replace(found.payload, parts=parts, records=[], prepared=prepared)

    def count(self, batch: Payload) -> None:
        self.counts.spans += len(batch.parts)
        self.counts.trace_rows += sum(part.id == TRACE_ROW for part in batch.parts)
        self.counts.trace_ids.update(part.trace_id for part in batch.parts if part.relevant)
        self.counts.record_ids.update(record.turn.id for record in batch.prepared)

    def store(self, batch: Payload) -> None:
        self.count(batch)
        if self.context.importing and batch.parts:
            batch = replace(batch, parts=self._not_yet_stored(batch.parts))
        self._refuse(accept_slices(self.context, [batch], keep_failed=True))
        if self.context.importing:
            self._close({part.trace_id for part in batch.parts})
        self._store_scores(batch.scores)
        if not self.context.settings.privacy.credentials:
            with self.context.transaction() as tx:  # A service that redacts will take them out.
                retention.raise_mark(tx.connection, "unredacted", tx.now)

    def _not_yet_stored(self, parts: list[ParsedSpan]) -> list[ParsedSpan]:
        """A platform's copy of a trace is poorer than the one that came live, and adds only ids."""
        with self.context.database.read() as connection:
            held = answers.holders(connection, {part.trace_id for part in parts})
        others = [part for part in parts if (part.trace_id, part.id) not in held]
        known = {trace_id for trace_id, _ in held} - {p.trace_id for p in others if _may_reply(p)}
        ids = [replace(p, reading=None) for p in others if p.trace_id in known and p.identifies]
        return [part for part in parts if part.trace_id not in known] + ids

    def _close(self, trace_ids: Collection[str]) -> None:
        """Left open, they would be scored by the service, as live traffic."""
        left = bool(trace_ids)
        while left:
            with self.context.transaction() as tx:
                left = score_quiet(tx, sorted(trace_ids), tx.now, closing=True)

    def _store_scores(self, scores: Sequence[Evaluation]) -> None:
        taken = []
        for score in (each for each in scores if each.name not in NAMES):
            is_label = self._is_label(score)
            if not is_label and score.name not in self.options.signals:
                self.counts.unused[score.name, score.evaluator == "human"] += 1
                continue
            if not (score.trace_id or score.session_id):
                self._refuse([f"{_described(score)}: it names no trace or span of this import"])
                continue
            names = [score.name] if is_label else []
            read, problems = read_evaluations([score], names, self.context.clock())
            if not (read or problems):
                problems = ['a signal needs a number, or one of a pair such as "pass" and "fail"']
            self._refuse([f"{_described(score)}: {problem}" for problem in problems])
            taken += [(score, each) for each in read]
        results = store_judgements(self.context, [each for _, each in taken])
        for (score, each), result in zip(taken, results, strict=True):
            if result.fault:
                self._refuse([f"{_described(score)}: {result.fault}"])
            elif result.status == "pending":
                self.counts.waiting += 1
            elif result.status == "applied":
                self.counts.labels += isinstance(each, FeedbackEvent)
                self.counts.signals += not isinstance(each, FeedbackEvent)

    def _is_label(self, score: Evaluation) -> bool:
        listed = (*self.options.labels, *self.context.settings.feedback.evaluation_names)
        plain = score.evaluator == "human" and score.name.lower() in _PLAIN_NAMES
        return score.name in listed or plain

    def _refuse_alike(self, found: RefusedInput) -> None:
        """A fault that every row has would else bury the others."""
        self.counts.refused += 1
        self._reasons[found.reason] += 1
        if (count := self._reasons[found.reason]) <= _ALIKE_SHOWN:
            self.tell(f"{found}{'; more like this are only counted' * (count == _ALIKE_SHOWN)}")

    def _refuse(self, reasons: Sequence[str]) -> None:
        self.counts.refused += len(reasons)
        for reason in dict.fromkeys(reasons):
            self.tell(reason)


def _may_reply(part: ParsedSpan) -> bool:
    facts = part.reading
    return bool(facts and (facts.call or facts.answer is not None))


def _described(score: Evaluation) -> str:
    return f"the score {score.name!r} of {score.trace_id or score.span_id or score.session_id}"
