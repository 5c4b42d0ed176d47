"""Reads files of labelled runs. What only the evaluation may know is kept apart from the record."""

import gzip
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import Record
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.records import read_record
from sidecar.signals.conversation import as_text

_ENDINGS = (".jsonl", ".jsonl.gz")
# A weak model's name would give its errors away, and old times would fall out of the window.
_HIDDEN = ("id", "service", "model", "time", "trace_id", "response_id")


@dataclass(frozen=True)
class LabelledRun:
    record: Record
    name: str  # Its own id, or else its line.
    correct: bool
    task: str  # Runs of one task are never split between training and testing.
    model: str
    length: int  # In characters.


def files_in(folder: Path) -> dict[str, Path]:
    """By the name of each set."""
    paths = sorted(path for path in folder.iterdir() if path.name.lower().endswith(_ENDINGS))
    if not paths:
        raise InvalidInputError(f"{folder} has no file that ends in {' or '.join(_ENDINGS)}")
    names = [path.name[: path.name.lower().rindex(".jsonl")] for path in paths]
    if len(set(names)) < len(names):
        names = [path.name for path in paths]
    return dict(zip(names, paths, strict=True))


def read_runs(path: Path, seed: int) -> list[LabelledRun]:
    """In a random order, since files are often sorted by task. Sessions keep their own."""
    runs = []
    for number, line in _lines(path):
        try:
            runs.append(_run(parse_json(line), number))
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}, line {number}: {error}") from None
    if not runs:
        raise InvalidInputError(f"{path} has no runs")
    if not any(run.record.session_id for run in runs):
        random.Random(seed).shuffle(runs)
    return runs


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"{path} is not JSON Lines in UTF-8: {error}") from None


def _run(value: Any, number: int) -> LabelledRun:
    if not isinstance(value, dict) or not isinstance(value.get("correct"), bool):
        raise InvalidInputError('each line must be a record with "correct": true or false')
    shown = {name: value[name] for name in Record.__struct_fields__ if name in value}
    record = read_record({name: item for name, item in shown.items() if name not in _HIDDEN})
    texts = [message.get("content") for message in record.messages or ()] or [
        record.question,
        record.answer,
        *(tool.result for tool in record.tools or ()),
    ]
    task = value.get("task_id")
    return LabelledRun(
        record=record,
        name=str(value.get("id", f"line {number}")),
        correct=value["correct"],
        task=str(record.session_id or f"line {number}" if task is None else task),
        model=str(value.get("model") or ""),
        length=sum(len(as_text(text)) for text in texts),
    )
