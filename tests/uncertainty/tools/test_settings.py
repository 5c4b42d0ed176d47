import math

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import special, stats

from sidecar.config.tools import ToolSettings
from tests.support.assessing import IRIS, reading


def binned(std):
    return np.diff(stats.norm(0, std).cdf(np.arange(-200, 201) + 0.5))


HITS = {"hits": [{"rank": 3.0}, {"rank": 2.0}]}


@pytest.mark.parametrize(
    ("settings", "result", "kind", "shares"),
    [
        ({"kind": "categorical"}, {"x": 0.7, "y": 0.3}, "categorical", [7, 3]),
        ({"kind": "categorical"}, 0.7, "categorical", [7, 3]),
        (
            {"kind": "categorical"},
            {"id": "a", "out": {"cat": 0.7, "dog": 0.3}},
            "categorical",
            [7, 3],
        ),
        ({"kind": "deterministic"}, {"probs": [0.5, 0.5]}, "deterministic", [1]),
        ({"path": "out[1].p"}, {"out": [{}, '{"p": [0.7, 0.3]}']}, "categorical", [7, 3]),
        ({"path": "risk", "scale": "percent"}, {"risk": 0.5}, "categorical", [0.5, 99.5]),
        ({"scale": "logit"}, [2, 0], "categorical", special.softmax([2, 0])),
        ({"scale": "logit"}, 2, "categorical", special.softmax([2, 0])),
        ({"temperature": 2}, {"logits": [2, 0]}, "categorical", special.softmax([1, 0])),
        ({"temperature": 2}, {"probs": [0.9, 0.1, 0]}, "categorical", [3, 1]),
        ({"accuracy": 0.9}, "spam", "categorical", [9, 1]),
        ({"accuracy": 0.9, "classes": 3}, 1, "categorical", [90, 5, 5]),
        ({"accuracy": 0.9, "labels": IRIS}, {"label": "setosa"}, "categorical", [90, 5, 5]),
        ({"accuracy": 0.9}, {"label": "a", "confidence": 0.7}, "categorical", [7, 3]),
        ({"accuracy": 0.9}, None, "categorical", [9, 1]),
        (
            {"kind": "retrieval", "path": "hits.*.rank", "temperature": 1},
            HITS,
            "retrieval",
            [math.e, 1],
        ),
        (
            {"kind": "retrieval", "path": "hits.*.rank", "scale": "probability"},
            HITS,
            "retrieval",
            [3, 2],
        ),
        ({"scale": "bm25"}, {"a": 0.03, "b": 0.027}, "retrieval", [math.e, 1]),
        (
            {"scale": "distance"},
            [{"id": "a", "score": s} for s in (0.1, 0.15, 0.15)],
            "retrieval",
            [math.e, 1, 1],
        ),
        ({"resolution": 10}, {"price": 500, "std": 20}, "regression", binned(2)),
        ({"resolution": 10, "std": 20}, 500, "regression", binned(2)),
        ({"resolution": 10, "std": "fit.s"}, {"fit": {"s": 20}}, "regression", binned(2)),
        ({"resolution": 10, "std": 0}, 500, "regression", [1]),
        ({"resolution": 1}, {"lower": -1.959964, "upper": 1.959964}, "regression", binned(1)),
        (
            {"resolution": 1, "interval": "band", "coverage": 0.6826895},
            {"band": [7, 13]},
            "regression",
            binned(3),
        ),
    ],
    ids=lambda value: str(value)[:50],
)
def test_settings_say_how_a_result_is_read(settings, result, kind, shares):
    found = reading("t", result, settings)
    assert (found.kind, found.entropy) == (kind, pytest.approx(stats.entropy(shares), abs=1e-6))


@pytest.mark.parametrize(
    ("settings", "result", "fix"),
    [
        ({"kind": "unknown"}, "anything", "unknown"),
        ({"kind": "categorical"}, {"label": "spam"}, "accuracy"),
        ({"path": "out.p"}, {"output": 1}, "nothing at out.p"),
        ({"resolution": 1}, {"price": 500}, "set std or interval"),
        (None, {"prediction": 500.0, "std": 20}, "set resolution"),
    ],
)
def test_a_result_that_does_not_fit_is_null_with_the_fix(settings, result, fix):
    found = reading("t", result, settings)
    assert found.entropy is None
    assert fix in found.reason


def test_labels_name_a_row_of_probabilities():
    found = reading("t", [[0.1, 0.6, 0.3]], {"labels": IRIS})
    assert found.distribution == pytest.approx({"versicolor": 0.6, "virginica": 0.3, "setosa": 0.1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "regression"}, "needs `resolution`"),
        ({"kind": "retrieval", "accuracy": 0.9}, "`accuracy` does not apply"),
        ({"kind": "categorical", "scale": "bm25"}, "probability, percent or logit"),
        ({"resolution": 1, "std": 1, "interval": "ci"}, "not both"),
        ({"accuracy": 90}, "less than or equal to 1"),
        ({"temperature": 0}, "temperature"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        ToolSettings(**settings)
