"""Builds `Traffic` from stored columns, as `features_of` reads one assessment."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sidecar.calibration.features import (
    DOUBT_FEATURE,
    REPLACED,
    feature_name,
    free_name,
    measure_of,
)
from sidecar.calibration.traffic import (
    FLAGGED,
    JUDGED_RIGHT,
    JUDGED_WRONG,
    NO_VERDICT,
    UNFLAGGED,
    UNJUDGED,
    Floats,
    Integers,
    Mask,
    Traffic,
)
from sidecar.domain.answer import USUAL_PRIORITY
from sidecar.domain.evidence import METHODS
from sidecar.domain.scores import MEASURES, SCORE_NAMES, Ensemble, FreeVerdict, Scores
from sidecar.signals.registry import BOUGHT_SIGNALS

Columns = Mapping[str, list[Any]]

_signal_values = msgspec.json.Decoder(dict[str, float]).decode
_free_verdict = msgspec.json.Decoder(FreeVerdict).decode
_free_scores = msgspec.json.Decoder(Scores).decode


def traffic_of(columns: Columns) -> Traffic:
    """Columns have the names that they have in the `answers` table; times are in seconds."""
    flagged = _numbers(columns["flagged"])
    verdict = _numbers(columns["conversation_verdict"])
    features, bought = _features(columns)
    free = [text and _free_verdict(text) for text in columns["free_verdict"]]
    free_flagged = _numbers([each and each.flagged for each in free])
    return Traffic(
        features=features,
        bought=bought,
        wrong=1 - _numbers(columns["label"]),
        flag=_flags(flagged),
        first_flag=np.nan_to_num(_numbers(columns["first_flag"]), nan=-1).astype(np.intp),
        verdict=np.select([verdict == 1, verdict == 0], [JUDGED_RIGHT, JUDGED_WRONG], NO_VERDICT),
        priority=np.nan_to_num(_numbers(columns["priority"]), nan=USUAL_PRIORITY).astype(np.intp),
        free_flag=np.where([each is not None for each in free], _flags(free_flagged), -1),
        free_risk=1 - _numbers([each and each.p_correct for each in free]),
        free_doubt=_numbers([each and each.fixed_doubt for each in free]),
        mass=np.ones(len(flagged)),
        uniform=np.ones(len(flagged), dtype=bool),
        audit=_numbers(columns["audit"]) == 1,
        audit_rate=_numbers(columns["audit_rate"]),
        sample_key=_numbers(columns["sample_key"]),
        time=_numbers(columns["time"]),
        tokens=_numbers(columns["tokens_spent"]),
        method_tokens=_method_tokens(columns["method_tokens"]),
        true_share=_numbers(columns["true_share"]),
        group=np.zeros(len(flagged), dtype=np.intp),
        classes=_classes(columns),
        shown_risk=1 - _numbers(columns["p_correct"]),
        terms=np.array(columns["terms"], dtype=object),
    )


def _flags(flagged: Floats) -> Integers:
    return np.select([flagged == 1, flagged == 0], [FLAGGED, UNFLAGGED], UNJUDGED)


def _numbers(values: list[Any]) -> Floats:
    """None becomes NaN."""
    if values.count(None) == len(values):  # Most columns are, and NumPy is slow to convert None.
        return np.full(len(values), np.nan)
    return np.array(values, dtype=float)


def _method_tokens(texts: list[str | None]) -> Floats:
    tokens = np.zeros((len(texts), len(METHODS)))
    for row, text in enumerate(texts):
        if text is not None:
            tokens[row] = msgspec.json.decode(text)
    return tokens


def true_share(ensemble: Ensemble | None, label: str | None) -> float | None:
    """The label may name a class of votes, or a tool whatever its parameters."""
    if ensemble is None or label is None:
        return None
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
            if name not in features:
                features[name] = np.full(size, np.nan)
            features[name][rows] = values[rows]

    for measure in MEASURES:
        values, free = _numbers(columns[measure]), np.full(size, np.nan)
        if measure in SCORE_NAMES:
            free[resampled] = _numbers([getattr(scores, measure) for scores in free_scores])
        for number, made_by in enumerate(methods):
            name, rows = feature_name(measure, made_by), (kind == number) & ~np.isnan(values)
            put(name, values, rows)
            drawn = rows & resampled
            if measure == "tool_confidence":  # It is free, and resampling leaves it as it was.
                continue
            if measure in REPLACED and name != free_name(measure, made_by):
                put(free_name(measure, made_by), free, rows & ~np.isnan(free))
            else:
                drawn &= np.isnan(free)
            if drawn.any():
                bought[name] = bought.get(name, np.zeros(size, dtype=bool)) | drawn
    signals = _signal_features(columns, kind, methods)
    bought |= {n: ~np.isnan(each) for n, each in signals.items() if measure_of(n) in BOUGHT_SIGNALS}
    return features | signals, bought


def _signal_features(
    columns: Columns, kind: Integers, methods: list[dict[str, str]]
) -> dict[str, Floats]:
    """`kind` gives each row's place in `methods`."""
    features = {DOUBT_FEATURE: _numbers(columns["fixed_doubt"])}
    for measure, values in _signals(columns["signals"]).items():
        names = np.array([feature_name(measure, made_by) for made_by in methods])
        for name in set(names.tolist()):
            features[name] = np.where((names == name)[kind], values, np.nan)
    return {name: values for name, values in features.items() if not np.isnan(values).all()}


def _signals(texts: list[str | None]) -> dict[str, Floats]:
    """Few sets of names recur, so the rows of each set are converted together."""
    rows_of: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    values_of: defaultdict[tuple[str, ...], list[float]] = defaultdict(list)
    for row, text in enumerate(texts):
        if text is not None:
            signals = _signal_values(text)
            rows_of[names := tuple(signals)].append(row)
            values_of[names] += signals.values()
    columns: defaultdict[str, Floats] = defaultdict(lambda: np.full(len(texts), np.nan))
    for names, rows in rows_of.items():
        places = np.array(rows)
        table = np.array(values_of[names]).reshape(len(rows), len(names))
        for name, values in zip(names, table.T, strict=True):
            columns[name][places] = values
    return columns


def _classes(columns: Columns) -> NDArray[np.object_]:
    rows = list(
        zip(columns["predicted_class"], columns["tool"], columns["tool_names"], strict=True)
    )
    names = {
        row: tuple({*row[:2], *msgspec.json.decode(row[2] or "[]")} - {None}) for row in set(rows)
    }
    return np.fromiter((names[row] for row in rows), dtype=object, count=len(rows))
