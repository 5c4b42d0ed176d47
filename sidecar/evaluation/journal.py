"""Keeps the result of every model call on disk, so that none is paid for twice."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from sidecar.domain.ids import digest

Order = TypeVar("Order")
Result = TypeVar("Result")

# What an interruption can lose, against how well a model can batch.
_AT_ONCE = 128

_decode_line = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode


class Journal:
    """A file of JSON lines that only grows. A line that a crash tore is skipped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, msgspec.Raw] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                key, value = _decode_line(line)
            except msgspec.DecodeError:
                continue
            self._known[key] = value

    def recall(
        self,
        subject: object,
        orders: Sequence[Order],
        compute: Callable[[list[Order]], Sequence[Result]],
        kind: type[Result],
        keep: Callable[[Result], bool] = lambda _: True,
    ) -> list[Result]:
        """A result for each order. `subject` tells apart those who could be given the same."""
        keys = [digest(subject, order) for order in orders]
        results = {
            key: msgspec.json.decode(self._known[key], type=kind)
            for key in keys
            if key in self._known
        }
        missing = {
            key: order for key, order in zip(keys, orders, strict=True) if key not in results
        }
        while batch := list(missing)[:_AT_ONCE]:
            new = dict(zip(batch, compute([missing.pop(key) for key in batch]), strict=True))
            self._append({key: result for key, result in new.items() if keep(result)})
            results |= new
        return [results[key] for key in keys]

    def _append(self, results: dict[str, Result]) -> None:
        encoded = {key: msgspec.Raw(msgspec.json.encode(each)) for key, each in results.items()}
        lines = msgspec.json.Encoder().encode_lines(encoded.items())
        # One write, so that runs can share the file. The line break ends a torn line.
        with self._path.open("ab", buffering=0) as file:
            file.write(b"\n" + lines)
        self._known |= encoded
