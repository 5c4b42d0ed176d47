"""Records with known scores, sent with their labels."""

import json
from pathlib import Path

import numpy as np

TABLE5 = json.loads(
    (Path(__file__).parents[1] / "fixtures/reference/ensemble-table5.json").read_text()
)


def classified(name, top, label="setosa", **fields):
    """An answer from a classifier that gave its label the probability `top`."""
    result = {"label": label, "probabilities": {label: top, "other": 1 - top}}
    tools = [{"name": "classify", "result": result}]
    base = {"id": name, "service": "clinic", "model": "small", "question": "Which?"}
    return base | {"answer": label, "tools": tools} | fields


def voted(name, agreeing, **fields):
    """An answer whose choice won `agreeing` of 15 votes."""
    votes = ["orders"] * agreeing + [f"route{n}" for n in range(15 - agreeing)]
    return {"id": name, "question": "Where?", "answer": "orders", "votes": votes} | fields


def paper_answers(**fields):
    """The ensemble paper's 179 answers, each with whether it was correct."""
    return [
        (voted(f"{kind}-{agreeing}-{n}", int(agreeing), **fields), kind == "correct")
        for kind in ("correct", "incorrect")
        for agreeing, count in TABLE5[kind].items()
        for n in range(count)
    ]


def calibrated_answers(count, seed=0, prefix="a", **fields):
    """Answers that are right exactly as often as their classifier says."""
    random = np.random.default_rng(seed)
    tops = 1 - 0.5 * random.random(count) ** 3
    return [
        (classified(f"{prefix}{n}", float(top), **fields), bool(random.random() < top))
        for n, top in enumerate(tops)
    ]


def send(api, answers):
    """Post pairs of a record and its label, which may be None."""
    for start in range(0, len(answers), 1000):
        batch = answers[start : start + 1000]
        reply = api.post("/v1/answers", json=[record for record, _ in batch])
        assert reply.is_success, reply.text
        label(api, {record["id"]: right for record, right in batch if right is not None})


def label(api, labels, **fields):
    feedback = [{"answer_id": name, "correct": right} | fields for name, right in labels.items()]
    if feedback:
        reply = api.post("/v1/feedback", json=feedback)
        assert reply.is_success, reply.text
