"""Builds `Traffic` from stored columns, as `features_of` reads one assessment."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sidecar.calibration.features import FREE_FEATURES, feature_name
from sidecar.calibration.traffic import FLAGGED, UNFLAGGED, UNJUDGED, Floats, Mask, Traffic
from sidecar.domain.scores import MEASURES, SCORE_NAMES, Ensemble, Scores

Columns = Mapping[str, list[Any]]

_free_scores = msgspec.json.Decoder(Scores).decode


def traffic_of(columns: Columns, mass: Floats, uniform: Mask, true_share: Floats) -> Traffic:
    """Columns have the names that they have in the `answers` table; times are in seconds."""
    flagged = numbers(columns["flagged"])
    features, bought = _features(columns)
    return Traffic(
        features=features,
        bought=bought,
        wrong=1 - numbers(columns["label"]),
        flag=np.select([flagged == 1, flagged == 0], [FLAGGED, UNFLAGGED], UNJUDGED),
        mass=mass,
        uniform=uniform,
        audit=numbers(columns["audit"]) == 1,
        audit_rate=numbers(columns["audit_rate"]),
        lot=numbers(columns["lot"]),
        time=numbers(columns["received_at"]),
        tokens=numbers(columns["tokens_spent"]),
        true_share=true_share,
        group=np.zeros(len(mass), dtype=np.intp),
        classes=_classes(columns),
    )


def numbers(values: list[Any]) -> Floats:
    """None becomes NaN."""
    return np.array(values, dtype=float)


def share_of_votes(ensemble: Ensemble, label: str) -> float:
    """The label may name a class of votes, or a tool whatever its parameters."""
    wanted = label.strip().casefold()
    for count in filter(None, (ensemble, ensemble.tool)):
        if won := sum(n for choice, n in count.votes.items() if choice.casefold() == wanted):
            return won / sum(count.votes.values())
    return 0.0


def _features(columns: Columns) -> tuple[dict[str, Floats], dict[str, Mask]]:
    size = len(columns["methods"])
    kinds: dict[str, int] = {}
    kind = np.array([kinds.setdefault(text, len(kinds)) for text in columns["methods"]])
    methods = [msgspec.json.decode(text) for text in kinds]
    resampled = np.array([text is not None for text in columns["free_scores"]], dtype=bool)
    free_scores = [_free_scores(text) for text in columns["free_scores"] if text is not None]
    features: dict[str, Floats] = {}
    bought: dict[str, Mask] = {}

    def put(name: str, values: Floats, rows: Mask) -> None:
        if rows.any():
            features.setdefault(name, np.full(size, np.nan))[rows] = values[rows]

    for measure in MEASURES:
        values, free = numbers(columns[measure]), np.full(size, np.nan)
        if measure in SCORE_NAMES:
            free[resampled] = numbers([getattr(scores, measure) for scores in free_scores])
        drawn = resampled & ~np.isclose(values, free, rtol=1e-12, atol=0)
        if measure in FREE_FEATURES:
            put(FREE_FEATURES[measure], free, ~np.isnan(free))
            drawn = resampled
        for number, made_by in enumerate(methods):
            name, rows = feature_name(measure, made_by), (kind == number) & ~np.isnan(values)
            put(name, values, rows)
            if name != FREE_FEATURES.get(measure) and (rows & drawn).any():
                bought[name] = bought.get(name, np.zeros(size, dtype=bool)) | (rows & drawn)
    return features, bought


def _classes(columns: Columns) -> NDArray[np.object_]:
    rows = list(
        zip(columns["predicted_class"], columns["tool"], columns["tool_names"], strict=True)
    )
    names = {
        row: tuple({*row[:2], *msgspec.json.decode(row[2] or "[]")} - {None}) for row in set(rows)
    }
    return np.fromiter((names[row] for row in rows), dtype=object, count=len(rows))
