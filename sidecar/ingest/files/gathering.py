"""Turns a stream of batches into turns, each one once.

A trace's last span may be in the last file, so spans wait in a temporary file until the stream
ends. Memory holds only where they are.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

import msgspec

from sidecar.answers.text.redacting import redact_parts, redact_record
from sidecar.config.privacy import PrivacySettings
from sidecar.domain.evidence import Evidence
from sidecar.domain.ids import digest
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.ingest.files.reading import FileItem
from sidecar.ingest.files.refusal import RefusedInput
from sidecar.redaction.copies import with_copies_redacted
from sidecar.traces import assemble_closed, resumes, richer, same_call, with_ids

_IN_MEMORY = 16 * 2**20

T = TypeVar("T")


class _Spot(NamedTuple):
    offset: int
    size: int


class _Shelf:
    """Values put aside in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, value: Any) -> _Spot:
        offset = self._file.seek(0, io.SEEK_END)
        return _Spot(offset, self._file.write(msgspec.json.encode(value)))

    def get(self, spot: _Spot, kind: type[T]) -> T:
        self._file.seek(spot.offset)
        return msgspec.json.decode(self._file.read(spot.size), type=kind)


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
    traces: defaultdict[str, list[_Spot]] = defaultdict(list)
    relevant: dict[str, None] = {}
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        shelf = _Shelf(file)
        for piece in pieces:
            if isinstance(piece, RefusedInput):
                yield piece
                continue
            yield from _new_records(piece, contents, privacy)
            for trace_id, parts in _by_trace(
                redact_parts(piece.payload.parts, privacy).parts
            ).items():
                traces[trace_id].append(shelf.put(parts))
                if any(part.relevant for part in parts):
                    relevant[trace_id] = None
        turns = (
            turn
            for trace_id in track(list(relevant))
            for turn in _assemble(shelf, traces.pop(trace_id), privacy)
        )
        yield from ((turn, Evidence()) for turn in _once_each(shelf, turns))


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


def _assemble(shelf: _Shelf, spots: list[_Spot], privacy: PrivacySettings) -> list[Turn]:
    parts = {part.id: part for spot in spots for part in shelf.get(spot, list[ParsedSpan])}
    return assemble_closed(with_copies_redacted(list(parts.values()), privacy.credentials))


def _once_each(shelf: _Shelf, turns: Iterable[Turn]) -> Iterator[Turn]:
    """Of one call that two libraries traced, each in a trace of its own, keep the richer.

    Of a turn that paused in one trace and went on in another, keep the end.
    """
    kept: dict[_Spot, tuple[float, str]] = {}
    # A mock or a cache repeats one response id, so only another library's turns are compared.
    by_response: defaultdict[str, dict[str | None, list[_Spot]]] = defaultdict(dict)
    paused: list[_Spot] = []
    resumed: defaultdict[str, list[_Spot]] = defaultdict(list)
    for turn in turns:
        libraries = by_response[turn.response_id] if turn.response_id else {}
        rivals = (spots for library, spots in libraries.items() if library != turn.library)
        for spots in rivals:
            twin = next((spot for spot in spots if same_call(turn, shelf.get(spot, Turn))), None)
            if twin:
                pair = turn, shelf.get(twin, Turn)
                turn = with_ids(richer(*pair), pair)
                spots.remove(twin)
                del kept[twin]
                break
        spot = shelf.put(turn)
        kept[spot] = (turn.time.timestamp() if turn.time else 0.0, turn.id)
        libraries.setdefault(turn.library, []).append(spot)
        paused += [spot] if turn.paused_calls else []
        for call in turn.resumed_calls:
            resumed[call].append(spot)
    for spot in kept.keys() & paused:
        turn = shelf.get(spot, Turn)
        later = (shelf.get(each, Turn) for call in turn.paused_calls for each in resumed[call])
        if any(resumes(each, turn) for each in later):
            del kept[spot]
    return (shelf.get(spot, Turn) for spot in sorted(kept, key=kept.__getitem__))
