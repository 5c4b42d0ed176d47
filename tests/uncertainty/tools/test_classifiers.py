import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tests.support.assessing import IRIS, reading

P = [0.1, 0.6, 0.3]
MAP = dict(zip(IRIS, P, strict=True))
ITEMS = [{"label": label, "score": p} for label, p in MAP.items()]
LOGS = [math.log(p) for p in P]

NAMED = [
    MAP,
    {"probabilities": MAP},
    {"label": "versicolor", "confidence": 0.6, "classProbabilities": MAP},
    {"prediction": "versicolor", "scores": MAP},
    {"probs": {label: 100 * p for label, p in MAP.items()}},
    {"probs": {label: str(p) for label, p in MAP.items()}},
    {"probs": {label: f"{p:.0%}" for label, p in MAP.items()}},
    {"probs": MAP | {"hybrid": 0}},
    {"sequence": "A flower", "labels": list(IRIS), "scores": P},
    {"labels": list(IRIS), "scores": [10, 60, 30]},
    {"classes": list(IRIS), "predict_proba": [P]},
    {"classes": list(IRIS), "probability": P},
    {"label": "versicolor", "proba": P},
    {"labels": list(IRIS), "logits": [value + 7 for value in LOGS]},
    {"logits": dict(zip(IRIS, LOGS, strict=True))},
    {"labels": list(IRIS), "log_probs": LOGS},
    ITEMS,
    [ITEMS],
    {"label": "versicolor", "score": 0.6, "all_scores": ITEMS},
    {"label": "versicolor", "confidence": 0.6, "top_k": ITEMS},
    {"label": "versicolor", "confidence": 0.6, "alternatives": [ITEMS[0], ITEMS[2]]},
    {"species": "versicolor"} | MAP,
    {f"prob_{label}": p for label, p in MAP.items()},
    {"prediction": "versicolor", "top3": MAP},
    {"intent": {"name": "versicolor", "confidence": 0.6}, "intent_ranking": ITEMS},
    {"probabilities": [{"kind": label, "p": p} for label, p in MAP.items()]},
    [{"flower": label, "probability": p} for label, p in MAP.items()],
    {"predictions": [{"class": label, "probability": p} for label, p in MAP.items()]},
    {"Classes": [{"Name": label, "Score": p} for label, p in MAP.items()]},
    [[label, p] for label, p in MAP.items()],
    {"status": "ok", "latency": 0.2, "data": {"model": {"output": {"probabilities": MAP}}}},
    {"species": "versicolor", "species_probs": MAP},
    {"top": "versicolor", "confidence": 0.6, "predictions": ITEMS},
    {"intents": {label: {"score": p} for label, p in MAP.items()}},
    {"candidates": [{"flower": label, "probability": p} for label, p in MAP.items()]},
    [["n01", label, p] for label, p in MAP.items()],
    {"top3": [[label, p] for label, p in MAP.items()]},
    f"```json\n{json.dumps(ITEMS)}\n```",
    f"note='a b=1' probabilities={MAP!r} cached=False",
    json.dumps({"probabilities": MAP}),
    repr({"probabilities": MAP, "cached": False}),
    {"result": json.dumps({"probabilities": MAP})},
    {"content": [{"type": "text", "text": json.dumps(ITEMS)}], "isError": False},
    [{"type": "text", "text": json.dumps(item)} for item in ITEMS],
    "{'probs': {'setosa': np.float64(0.1), 'versicolor': np.float64(0.6), 'virginica': 0.3}}",
]
UNNAMED = [
    P,
    [P],
    "array([[0.1, 0.6, 0.3]])",
    "[[0.1 0.6 0.3]]",
    "tensor([[0.1000, 0.6000, 0.3000]], grad_fn=<SoftmaxBackward0>)",
    {"logits": [LOGS]},
    {"predictions": [P]},
]


@pytest.mark.parametrize("tool", ["classify_iris", "iris"])
@pytest.mark.parametrize("result", NAMED + UNNAMED, ids=str)
def test_every_shape_gives_the_same_entropy(tool, result):
    found = reading(tool, result)
    assert (found.kind, found.entropy) == ("categorical", pytest.approx(stats.entropy(P)))
    assert next(iter(found.distribution)) == ("versicolor" if result in NAMED else "1")


@pytest.mark.parametrize(
    ("tool", "result", "shares"),
    [
        ("t", {"probabilities": {"a": 0.5, "b": 0.3, "c": 0.1}}, [0.5, 0.3, 0.1, 0.1]),
        ("t", {"probabilities": {"a": 50, "b": 30, "c": 10}}, [0.5, 0.3, 0.1, 0.1]),
        ("t", {"probabilities": {"a": 0.33, "b": 0.33, "c": 0.33}}, [1, 1, 1]),
        ("t", {"probabilities": {"a": 0.34, "b": 0.34, "c": 0.33}}, [34, 34, 33]),
        ("t", {"probabilities": {"a": 0.6, "b": 0.39}}, [0.6, 0.39]),
        ("t", {"probabilities": {"a": 1, "b": 0}}, [1]),
        ("t", {"label": "spam", "confidence": 0.8}, [0.8, 0.2]),
        ("t", {"label": "spam", "confidence": "80%"}, [0.8, 0.2]),
        ("t", {"label": "spam", "confidence": 80}, [0.8, 0.2]),
        ("t", {"label": "spam", "confidence": 0.995}, [0.995, 0.005]),
        ("t", {"language": "en", "confidence": 0.8}, [0.8, 0.2]),
        ("t", {"is_fraud": True, "confidence": 0.8}, [0.8, 0.2]),
        ("t", {"prediction": 1, "probability": 0.8}, [0.8, 0.2]),
        ("t", [{"label": "POSITIVE", "score": 0.8}], [0.8, 0.2]),
        ("t", {"fraud_probability": 0.2}, [0.8, 0.2]),
        ("t", {"positive": 0.8, "negative": 0.2}, [0.8, 0.2]),
        ("get_mood", {"positive": 0.8, "negative": 0.2}, [0.8, 0.2]),
        ("get_route", {"billing": 0.8, "returns": 0.2}, [0.8, 0.2]),
        ("t", {"text": "Hi", "category": "greeting", "certainty": 0.8}, [0.8, 0.2]),
        ("detect_pet", {"cat": 0.8, "dog": 0.2}, [0.8, 0.2]),
        ("get_sentiment", {"happy": 80, "sad": 20}, [0.8, 0.2]),
        ("classify", {"cat": 0.5, "dog": 0.3, "fox": 0.1}, [0.5, 0.3, 0.1, 0.1]),
        ("classify", {"price": 0.5, "delivery": 0.3, "returns": 0.2}, [0.5, 0.3, 0.2]),
        ("classify", ["cat", 0.8], [0.8, 0.2]),
        ("t", {"probabilities": {"score": 0.8, "label": 0.2}}, [0.8, 0.2]),
        ("t", {"scores": {"cat": 0.8, "dog": 0.2}}, [0.8, 0.2]),
        ("t", {"0": 0.8, "1": 0.2}, [0.8, 0.2]),
        ("predict_proba", 0.8, [0.8, 0.2]),
        ("t", {"predicted_topic": "a", "score": 0.8}, [0.8, 0.2]),
        ("t", {"topic": "a", "topic_confidence": 0.8}, [0.8, 0.2]),
        ("get_churn", {"customer": 7, "churn_probability": 0.8}, [0.8, 0.2]),
        ("detect", {"languages": [{"code": "en", "score": 0.8}]}, [0.8, 0.2]),
        ("classify", "spam (confidence: 0.8)", [0.8, 0.2]),
        ("classify", "Class: spam\nConfidence: 80%", [0.8, 0.2]),
    ],
    ids=str,
)
def test_numbers_are_read_as_what_they_mean(tool, result, shares):
    found = reading(tool, result)
    assert (found.kind, found.entropy) == ("categorical", pytest.approx(stats.entropy(shares)))


@pytest.mark.parametrize(
    "result",
    [
        [[0.9, 0.1], [0.4, 0.6]],
        [{"label": "toxic", "score": 0.9}, {"label": "insult", "score": 0.6}],
        [{"label": "POS", "score": 0.1}, {"label": "POS", "score": 0.6}],
        {"topic": {"label": "a", "confidence": 0.9}, "tone": {"label": "b", "confidence": 0.6}},
        [{"label": "a", "score": 0.9, "probs": [0.9, 0.1]}, {"label": "b", "probs": [0.4, 0.6]}],
    ],
    ids=str,
)
def test_separate_predictions_add_up(result):
    expected = stats.entropy([0.9, 0.1]) + stats.entropy([0.6, 0.4])
    assert reading("t", result).entropy == pytest.approx(expected)


LOOK_ALIKES = [
    ("get_weather", {"temperature": 0.7, "humidity": 0.3}),
    ("t", {"temperature": 0.7, "humidity": 0.3}),
    ("predict_climate", {"temperature": 0.7, "humidity": 0.3}),
    ("credit", {"score": 87}),
    ("credit_model", {"score": 87, "label": "good"}),
    ("t", {"score": 0.87}),
    ("t", {"name": "Al", "score": 0.87}),
    ("t", {"city": "Oslo", "temp": 4, "rain_probability": 0.3}),
    ("get_weather", {"city": "Oslo", "temp": 4, "precipitation": {"probability": 0.3, "mm": 2}}),
    ("get_forecast", {"hourly": {"precipitation_probability": [20, 30, 50]}}),
    ("get_portfolio", {"AAPL": 0.5, "MSFT": 0.3, "NVDA": 0.2}),
    ("t", {"allocation": {"AAPL": 0.5, "MSFT": 0.3, "NVDA": 0.2}}),
    ("market_share", {"Chrome": 0.65, "Safari": 0.2, "Edge": 0.15}),
    ("t", {"stocks": 0.6, "bonds": 0.3, "cash": 0.1}),
    ("t", {"cpu": 0.5, "memory": 0.25, "disk": 0.25}),
    ("t", {"x": 0.2, "y": 0.3, "z": 0.5}),
    ("t", {"r": 0.2, "g": 0.3, "b": 0.5}),
    ("t", {"lat": 0.4, "lon": 0.6}),
    ("t", {"protein": 30, "fat": 20, "carbs": 50}),
    ("poll", {"yes": 60, "no": 40}),
    ("t", {"passed": 1, "failed": 0, "skipped": 0}),
    ("t", {"ok": True, "cached": False}),
    ("exchange", {"EUR": 0.92, "GBP": 0.08}),
    ("t", {"rates": {"EUR": 0.5, "GBP": 0.4, "CHF": 0.1}}),
    ("evaluate_model", {"precision": 0.5, "recall": 0.5}),
    ("t", {"feature_importances": [0.5, 0.3, 0.2]}),
    ("t", {"weights": [0.5, 0.5]}),
    ("t", {"embedding": [0.25, 0.25, 0.5]}),
    ("embed", [0.25, 0.25, 0.5]),
    ("t", [0.12, -0.4, 0.9]),
    ("t", [[1, 0], [0, 1]]),
    ("t", [[0.5, 0.5], [3.0, 4.0]]),
    ("predict_sales", [20, 30, 50]),
    ("t", {"labels": ["Jan", "Feb"], "values": [0.5, 0.5]}),
    ("t", {"labels": ["Maths", "Art"], "scores": [87, 92]}),
    ("t", {"scores": {"food": 8, "service": 9}}),
    ("t", {"home": "A", "away": "B", "score": [1, 0]}),
    ("t", {"scores": [3, 1]}),
    ("leaderboard", [{"name": "Al", "score": 60}, {"name": "Bo", "score": 40}]),
    ("t", [{"name": "Al", "score": 0.6}, {"name": "Bo", "score": 0.4}]),
    ("t", [{"id": 1, "score": 91}, {"id": 2, "score": 75}]),
    ("t", [{"label": "Clean", "score": 4.5}, {"label": "Staff", "score": 4.8}]),
    ("get_comments", [{"text": "Nice", "score": 120}, {"text": "No", "score": 3}]),
    ("search_reddit", [{"title": "Hi", "author": "al", "score": 120}]),
    ("search_shops", [{"id": 1, "name": "Deli", "distance": 0.4}]),
    ("route", {"from": "A", "to": "B", "distance": 0.7}),
    ("t", {"mean": 5.0, "std": 2.0}),
    ("t", {"metric": "lift", "confidence": 0.95, "interval": [1, 2]}),
    ("t", {"label": "risk", "confidence": "high"}),
    ("t", {"label": "risk", "confidence": 4}),
    ("t", {"label": "spam"}),
    ("t", {"distribution": "ubuntu", "version": 0.5}),
    ("crm", [{"name": "Deal", "probability": 70, "amount": 900}]),
    ("get_forecast", [{"day": "Mon", "probability": 0.3}, {"day": "Tue", "probability": 0.7}]),
    ("get_grades", {"labels": ["Maths", "Art"], "scores": [60, 40]}),
    ("search_films", [{"title": "Up", "year": 2009, "score": 8.3}]),
    ("deals", [{"name": name, "probability": 0.8, "amount": 900} for name in "ab"]),
    ("search_flights", [{"id": "f1", "distance": 1200, "price": 300}]),
    ("t", "id=7 status='open'"),
    ("model_card", {"benchmarks": [{"name": name, "score": 0.8} for name in "ab"]}),
    ("t", {"country": "US", "consumer_confidence": 98.2}),
    ("get_weather", {"rain_probability": 0.4}),
    ("get_trip", {"city": "Oslo", "rain": {"probability": 0.4}}),
    ("list_classes", {"maths": 60, "art": 40}),
    ("create_payment_intent", {"card": 60, "voucher": 40}),
    ("get_reviews", [{"text": "Nice", "score": 4.5}, {"text": "Fine", "score": 4.4}]),
    ("search_hotels", [{"id": n, "name": "Inn", "score": 8.7} for n in (1, 2)]),
    ("search_jobs", [{"id": n, "title": "Cook", "city": "Oslo", "distance": 1.2} for n in (1, 2)]),
    ("search_shops", "Deli, distance: 0.45 km. Bakery, distance: 0.46 km."),
    ("search_flights", [{"flight": "HA1", "prices": {"economy": 60, "business": 40}}]),
    ("search_answers", [{"title": "How?", "url": "u", "score": n} for n in (12, 11)]),
    ("run_sql", [["EU", 0.5], ["US", 0.3], ["Asia", 0.2]]),
    ("crm_lookup", {"name": "Acme", "probability": 0.5}),
    ("t", 0.5),
    ("t", "The probability is 0.5"),
    ("t", {}),
    ("t", []),
]


@pytest.mark.parametrize(("tool", "result"), LOOK_ALIKES, ids=str)
def test_look_alikes_are_not_distributions(tool, result):
    found = reading(tool, result)
    assert (found.kind, found.entropy) == ("deterministic", 0)


@pytest.mark.parametrize("values", [[None, 0.5], [-0.2, 1.2], [0, 0], [300, 2], [], ["NaN", "NaN"]])
def test_broken_probabilities_are_unknown_not_certain(values):
    found = reading("t", {"label": "a", "probabilities": values})
    assert (found.kind, found.entropy) == ("unknown", None)
    assert "probabilities" in found.reason


@pytest.mark.parametrize(
    "result",
    [
        "Error: user not found",
        {"error": {"message": "timed out"}},
        {"content": [{"type": "text", "text": "The index is offline."}], "isError": True},
        {"status_code": 503, "body": "Try later."},
    ],
    ids=str,
)
@pytest.mark.parametrize("settings", [None, {"accuracy": 0.9}, {"path": "scores"}])
def test_a_failure_in_the_result_is_not_certainty(result, settings):
    found = reading("lookup", result, settings)
    assert (found.kind, found.entropy) == ("unknown", None)
    assert "failed" in found.reason


def test_a_negative_verdict_keeps_its_doubt():
    found = reading("check", {"ok": False, "confidence": 0.51})
    assert found.entropy == pytest.approx(stats.entropy([0.51, 0.49]))


def test_the_stated_label_stays_the_prediction_when_the_rest_is_larger():
    assert list(reading("t", {"label": "a", "confidence": 0.3}).distribution) == ["a", "(other)"]


def test_what_the_app_declared_outranks_the_result_even_when_that_is_hidden():
    found = reading("t", None, result_state="hidden", declared_probabilities=MAP)
    assert found.entropy == pytest.approx(stats.entropy(P))


@given(st.lists(st.floats(-20, 20), min_size=2, max_size=30))
def test_logits_and_their_probabilities_agree_with_scipy(logits):
    shares = special.softmax(logits).tolist()
    expected = pytest.approx(stats.entropy(shares), abs=1e-9)
    assert reading("t", {"logits": logits}).entropy == expected
    assert reading("t", {"probabilities": shares}).entropy == expected


@pytest.mark.parametrize("key", ["confidence", "scores", "logits"])
def test_nested_score_keys_do_not_double_the_work_with_each_level(key):
    readings = []

    class Innermost(dict):
        def items(self):
            readings.append(1)
            return super().items()

    result = Innermost(note=None)
    for _ in range(16):
        result = {key: result}

    assert reading("t", result).kind == "deterministic"
    assert 0 < len(readings) < 16**2


@pytest.mark.parametrize("outer", ["confidence", "scores"])
def test_labels_and_scores_are_read_under_another_score_key(outer):
    found = reading("t", {outer: {"labels": list(IRIS), "scores": P}})
    assert found.entropy == pytest.approx(stats.entropy(P))


TICKET = {"id": 7, "title": "Login fails", "label": "bug", "score": 0.6, "status": "open"}
LINKS = [
    {"label": "Home", "score": 0.6, "url": "/h"},
    {"label": "Transaction", "score": 0.7, "url": "/w"},
]


@pytest.mark.parametrize("tool", ["get_ticket", "crm"])
@pytest.mark.parametrize(
    "result", [TICKET, [TICKET], LINKS, {"name": "Acme", "tier": {"label": "mid", "score": 0.6}}]
)
def test_a_label_and_a_score_in_a_plain_record_are_no_prediction(tool, result):
    # Only the name of a look-up rules a model out.
    assert reading(tool, result).kind == ("unknown" if tool == "crm" else "deterministic")


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("classify_ticket", TICKET),
        ("t", {"text": "Win cash", "label": "spam", "score": 0.6}),
        ("get_ticket", {"id": 7, "sentiment": {"label": "angry", "score": 0.6}}),
        ("get_ticket", {"id": 7, "predicted_label": "bug", "score": 0.6}),
        ("get_mood", [{"id": 7, "label": "POSITIVE", "score": 0.6}]),
        ("get_mood", [{"label": "calm", "score": 0.6}, {"label": "angry", "score": 0.4}]),
    ],
)
def test_a_label_and_a_score_that_a_model_gave_are_still_read(tool, result):
    assert reading(tool, result).entropy == pytest.approx(stats.entropy([0.6, 0.4]))
