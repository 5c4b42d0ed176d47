"""Turns a stream of batches into turns, each one once.

A trace's last span may be in the last file, so spans wait in a temporary file until the stream
ends. Memory holds only where they are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from tempfile import SpooledTemporaryFile

from sidecar.answers.reconciling import Reconciler
from sidecar.answers.text.redacting import redact_parts, redact_record
from sidecar.config.privacy import PrivacySettings
from sidecar.domain.evidence import Evidence
from sidecar.domain.ids import digest
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.ingest.files.reading import FileItem, RefusedInput
from sidecar.ingest.files.spool import IN_MEMORY, Extent, Spool
from sidecar.redaction.copies import with_copies_redacted
from sidecar.traces import assemble_closed


def gather(
    pieces: Iterable[FileItem | RefusedInput],
    track: Callable[[list[str]], Iterable[str]] = iter,
    privacy: PrivacySettings | None = None,
) -> Iterator[tuple[Turn, Evidence] | RefusedInput]:
    """Records as they come, then the traces' turns, oldest first. `track` wraps the trace ids.

    Text is redacted as the service would redact it, before any of it waits in a file.
    """
    privacy = privacy or PrivacySettings()
    contents: dict[str, str] = {}
    traces: defaultdict[str, list[Extent]] = defaultdict(list)
    relevant: dict[str, None] = {}
    with SpooledTemporaryFile(IN_MEMORY) as file:
        spool = Spool(file)
        for piece in pieces:
            if isinstance(piece, RefusedInput):
                yield piece
                continue
            yield from _new_records(piece, contents, privacy)
            for trace_id, parts in _by_trace(
                redact_parts(piece.payload.parts, privacy).parts
            ).items():
                traces[trace_id].append(spool.put(parts))
                if any(part.relevant for part in parts):
                    relevant[trace_id] = None
        turns = (
            turn
            for trace_id in track(list(relevant))
            for turn in _assemble(spool, traces.pop(trace_id), privacy)
        )
        yield from ((turn, Evidence()) for turn in _once_each(spool, turns))


def _new_records(
    piece: FileItem, contents: dict[str, str], privacy: PrivacySettings
) -> Iterator[tuple[Turn, Evidence] | RefusedInput]:
    for record in piece.payload.records:
        (turn, evidence, _), content = redact_record(record, privacy), digest(record)
        if turn.id not in contents:
            contents[turn.id] = content
            yield turn, evidence
        elif contents[turn.id] != content:
            yield RefusedInput(
                piece.place, f"an earlier record has the id {turn.id!r} and other content"
            )


def _by_trace(parts: Iterable[ParsedSpan]) -> dict[str, list[ParsedSpan]]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.trace_id].append(part)
    return groups


def _assemble(spool: Spool, extents: list[Extent], privacy: PrivacySettings) -> list[Turn]:
    parts = {part.id: part for extent in extents for part in spool.get(extent, list[ParsedSpan])}
    return assemble_closed(with_copies_redacted(list(parts.values()), privacy.credentials))


def _once_each(spool: Spool, turns: Iterable[Turn]) -> Iterator[Turn]:
    """Joins turns across traces as the service does. Only those that it may join stay in memory."""
    kept: dict[tuple[float, str], Extent] = {}
    by_response: defaultdict[str, list[tuple[str | None, tuple[float, str]]]] = defaultdict(list)
    linked: set[tuple[float, str]] = set()
    for turn in turns:
        kept[_order(turn)] = spool.put(turn)
        if turn.response_id:
            by_response[turn.response_id].append((turn.library, _order(turn)))
        if turn.paused_calls or turn.resumed_calls:
            linked.add(_order(turn))
    for alike in by_response.values():
        if len({library for library, _ in alike}) > 1:
            linked.update(key for _, key in alike)
    reconciler = Reconciler(())
    for key in sorted(linked):
        reconciler.add_turn(spool.get(kept.pop(key), Turn))
    kept |= {_order(turn): spool.put(turn) for turn in reconciler.current.values()}
    return (spool.get(kept[key], Turn) for key in sorted(kept))


def _order(turn: Turn) -> tuple[float, str]:
    return turn.time.timestamp() if turn.time else 0.0, turn.id
