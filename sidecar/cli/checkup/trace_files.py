"""Looks at the answers in trace files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from sidecar.answers.previewing import StreamHistory
from sidecar.answers.scoring import Scorer
from sidecar.cli.checkup.coverage import Coverage, unanswered
from sidecar.cli.checkup.results import CheckGroup, CheckResult
from sidecar.cli.progress import FileProgress
from sidecar.cli.terminal import counted
from sidecar.config.settings import Settings
from sidecar.domain.arrival import Arrival
from sidecar.ingest.files import FileItem, RefusedInput, gather, read_files
from sidecar.review.tracing_problems import unanswered_among
from sidecar.traces import arrivals_in, most_telling, why_no_answer

_REFUSALS_SHOWN = 10
_NO_ROOTS = (
    "no root span is here, so each answer waits for [ingest] idle_timeout: export the app's own "
    "spans too, and do not filter them out in the Collector"
)


def check_files(files: Sequence[Path], settings: Settings) -> list[CheckGroup]:
    scorer, coverage, now = Scorer(settings), Coverage(settings), datetime.now(UTC)
    history = StreamHistory(settings.history)
    seen: Counter[str] = Counter()
    refusals: list[str] = []
    arrivals: set[Arrival] = set()
    with FileProgress(files) as progress:
        pieces = read_files(files, progress.read, settings.ingest.max_body_bytes)
        for found in gather(
            _counting(pieces, seen, arrivals), progress.assembling, settings.privacy
        ):
            if not isinstance(found, RefusedInput):
                coverage.add(scorer.judged(history.measure(scorer.draft(*found, now))))
                continue
            seen["refused"] += 1
            if len(refusals) < _REFUSALS_SHOWN:
                refusals.append(str(found))
    amounts = ", ".join(counted(seen[noun], noun) for noun in ("span", "GenAI log", "record"))
    findings = [CheckResult("ok", "read", amounts)]
    if refusals:
        refused = counted(seen["refused"], "input")
        findings.append(CheckResult("failed", "refused", refused, tuple(refusals)))
    if not coverage:
        fixes = (why_no_answer(most_telling(arrivals)),) if arrivals else ()
        findings.append(CheckResult("failed", "answers", "none found", fixes))
    else:
        findings += map(unanswered, unanswered_among(arrivals, coverage.services))
    if coverage and seen["span"] and not seen["root"]:
        findings.append(CheckResult("missing", "root spans", "none found", (_NO_ROOTS,)))
    return [CheckGroup("Files", findings), *coverage.sections()]


def _counting(
    pieces: Iterable[FileItem | RefusedInput], seen: Counter[str], arrivals: set[Arrival]
) -> Iterator[FileItem | RefusedInput]:
    for piece in pieces:
        if isinstance(piece, FileItem):
            seen["record"] += len(piece.payload.records)
            arrivals.update(arrivals_in(piece.payload))
            for part in piece.payload.parts:
                seen["span" if part.log_index is None else "GenAI log"] += 1
                seen["root"] += part.root
        yield piece
