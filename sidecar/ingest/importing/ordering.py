"""Gathers input into whole traces, and hands it out oldest first, as live traffic would have come.

An answer is compared with those before it, and exports list the newest first, or in no order.
"""

import math
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.feedback import Evaluation
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.record import PreparedRecord
from sidecar.ingest.files.spool import IN_MEMORY, Extent, Spool
from sidecar.ingest.staging import TRACES_AT_ONCE
from sidecar.traces import Payload

_BYTES_AT_ONCE = 4 * 2**20


class _Run(Struct):
    """A trace or a record. Times are Unix seconds."""

    trace_id: str | None
    extents: list[Extent] = []
    start: float = math.inf
    end: float = 0


class OrderedInput:
    """Spans and records wait in a temporary file with no name."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._spool = Spool(self._file)
        self._runs: dict[str | int, _Run] = {}
        self._trace_of_span: dict[str, str] = {}
        self._evaluations: list[Evaluation] = []
        self._scores: list[Evaluation] = []

    def __len__(self) -> int:
        return len(self._runs)

    def close(self) -> None:
        self._file.close()

    def add(self, payload: Payload) -> None:
        by_trace: dict[str, list[ParsedSpan]] = {}
        for part in payload.parts:
            by_trace.setdefault(part.trace_id, []).append(part)
            self._trace_of_span[part.id] = part.trace_id
        for trace_id, parts in by_trace.items():
            run = self._runs.setdefault(trace_id, _Run(trace_id))
            run.extents.append(self._spool.put(parts))
            run.start = min([run.start, *(part.start / 1e9 for part in parts if part.start)])
            run.end = max(run.end, *(part.end / 1e9 for part in parts))
        for record in payload.prepared:
            # One without a time will take that of its receipt, so it comes last.
            time = record.turn.time.timestamp() if record.turn.time else math.inf
            self._runs[len(self._runs)] = _Run(None, [self._spool.put(record)], time, time)
        self._evaluations += payload.evaluations
        self._scores += payload.scores

    @property
    def earliest_start(self) -> float:
        return min((run.start for run in self._runs.values()), default=math.inf)

    def take(self, ended_by: float = math.inf) -> Iterator[tuple[int, Payload]]:
        """Batches, each with its number of traces and records. The last holds the judgements.

        Traces that ended later stay, with what was said of them.
        """
        due = [(key, run) for key, run in self._runs.items() if run.end <= ended_by]
        batch, count, size = Payload(), 0, 0
        for key, run in sorted(due, key=lambda pair: pair[1].end):
            del self._runs[key]
            for extent in run.extents:
                if run.trace_id:
                    batch.parts += self._spool.get(extent, list[ParsedSpan])
                else:
                    batch.prepared.append(self._spool.get(extent, PreparedRecord))
                size += extent.size
            count += 1
            if count == TRACES_AT_ONCE or size >= _BYTES_AT_ONCE:
                yield count, batch
                batch, count, size = Payload(), 0, 0
        if count:
            yield count, batch
        scores = list(map(self._with_trace, self._scores))
        evaluations, self._evaluations = self._split(self._evaluations)
        scores, self._scores = self._split(scores)
        yield 0, Payload(evaluations=evaluations, scores=scores)

    def _with_trace(self, score: Evaluation) -> Evaluation:
        """Phoenix names only the span of an annotation."""
        if score.trace_id or not score.span_id:
            return score
        return replace(score, trace_id=self._trace_of_span.get(score.span_id))

    def _split(self, said: list[Evaluation]) -> tuple[list[Evaluation], list[Evaluation]]:
        """Those that can go, and those whose trace stays."""
        return (
            [each for each in said if each.trace_id not in self._runs],
            [each for each in said if each.trace_id in self._runs],
        )
