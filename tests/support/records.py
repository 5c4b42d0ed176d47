"""Records for tests."""


def iris_record(answer_id="a1", top=0.6, **fields):
    """An answer whose classifier gave its label the probability `top`."""
    probabilities = {"versicolor": top, "virginica": round(1 - top, 6)}
    result = {"label": "versicolor", "probabilities": probabilities}
    record = {
        "id": answer_id,
        "service": "clinic",
        "model": "gpt-4o-mini",
        "question": "Which species is it?",
        "answer": "Versicolor.",
        "tools": [{"name": "classify_iris", "arguments": {"petal_length": 5.1}, "result": result}],
    }
    return {name: value for name, value in (record | fields).items() if value is not None}
