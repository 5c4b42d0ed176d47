"""Answers as columns, with what calibration's `Traffic` leaves out."""

from dataclasses import dataclass, fields, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sidecar.calibration.columns import Columns, traffic_of
from sidecar.calibration.traffic import Floats, Integers, Mask, Traffic
from sidecar.signals.comparable import TURNS

Objects = NDArray[np.object_]

_names = msgspec.json.Decoder(tuple[str, ...]).decode


@dataclass(frozen=True)
class AnswerSample:
    """Each row stands for `traffic.mass` answers."""

    traffic: Traffic
    ids: Objects
    conversation: Integers  # Rows of one session, or else of one trace, share a number.
    has_session: Mask
    turn: Floats  # Its place in its conversation, from 1.
    findings: Objects  # For each row a tuple of codes.
    tools: Objects  # For each row a tuple of names.
    predicted: Objects  # The same, for a class that a classifier or a router gave it.

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_sampled(self) -> bool:
        return bool((self.traffic.mass > 1).any())

    def where(self, rows: Mask) -> "AnswerSample":
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        return AnswerSample(self.traffic.where(rows), **columns)

    def between(self, since: float, until: float = np.inf) -> "AnswerSample":
        """In seconds. The end does not count."""
        return self.where((self.traffic.time >= since) & (self.traffic.time < until))

    def thinned(self, most: int) -> "AnswerSample":
        """A smaller sample that stands for the same answers."""
        if len(self) <= most:
            return self
        cut = np.partition(self.traffic.sample_key, most)[most]
        kept = self.where(self.traffic.sample_key < cut)
        return replace(
            kept, traffic=replace(kept.traffic, mass=np.fmax(kept.traffic.mass, 1 / cut))
        )

    def conversations(self, rows: Mask | None = None) -> int:
        return len(np.unique(self.conversation if rows is None else self.conversation[rows]))


_COLUMNS = [field.name for field in fields(AnswerSample) if field.name != "traffic"]


def sample_of(columns: Columns, mass: Floats) -> AnswerSample:
    """Columns have the names that they have in the `answers` table."""
    traffic = replace(traffic_of(columns), mass=mass)
    keys = zip(columns["session_id"], columns["trace_id"], columns["id"], strict=True)
    numbers: dict[Any, int] = {}
    conversation = [
        numbers.setdefault(session or (trace or own,), len(numbers)) for session, trace, own in keys
    ]
    turns = [np.ones(len(mass)), *map(traffic.column, traffic.variants(TURNS))]
    tools = zip(columns["tool"], columns["tool_names"], strict=True)
    classes = zip(columns["predicted_class"], columns["tool"], strict=True)
    return AnswerSample(
        traffic=traffic,
        ids=_objects(columns["id"]),
        conversation=np.array(conversation, dtype=np.intp),
        has_session=np.array([bool(each) for each in columns["session_id"]], dtype=bool),
        turn=np.fmax.reduce(turns),
        findings=_objects([_names(text) if text else () for text in columns["finding_codes"]]),
        tools=_objects([_names(every) if every else _alone(first) for first, every in tools]),
        predicted=_objects([() if name == tool else _alone(name) for name, tool in classes]),
    )


def rows_by_name(names_of_rows: Objects, most: int | None = None) -> dict[str, Mask]:
    """The rows that hold each name, the commonest name first."""
    places: dict[str, list[int]] = {}
    for row, names in enumerate(names_of_rows):
        for name in names:
            places.setdefault(name, []).append(row)
    masks = {}
    for name in sorted(places, key=lambda name: (-len(places[name]), name))[:most]:
        masks[name] = np.zeros(len(names_of_rows), dtype=bool)
        masks[name][places[name]] = True
    return masks


def _alone(name: str | None) -> tuple[str, ...]:
    return (name,) if name else ()


def _objects(values: list[Any]) -> Objects:
    return np.fromiter(values, dtype=object, count=len(values))
