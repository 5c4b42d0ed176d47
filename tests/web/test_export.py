"""The export of labelled answers."""

import csv
import io
import json

import pytest

from sidecar.review import exporting
from sidecar.review.label_files.csv_rows import read_sheet
from sidecar.store.search_filters import Filters
from tests.support.doubt import doubtful, label, store, sure

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1", "'quoted"]


def lines(api, **filters):
    reply = api.get("/v1/export", params=filters)
    assert reply.headers["Content-Type"] == "application/x-ndjson"
    return [json.loads(line) for line in reply.content.splitlines()]


def test_every_labelled_answer_comes_once_however_many_batches_it_takes(api, context):
    def in_small_batches(**filters):
        batches = exporting.labelled(context.database, Filters(**filters), batch_size=3, depth=4)
        return [answer.id for batch in batches for answer, _ in batch]

    ids = [f"a{number:02}" for number in range(20)]
    store(context, sure("bare"), *(sure(key, service=key[-1]) for key in ids))
    label(context, dict.fromkeys(ids, True))
    assert [line["id"] for line in lines(api)] == in_small_batches() == ids[::-1]
    assert [line["id"] for line in lines(api, service="3")] == ["a13", "a03"]
    assert in_small_batches(service="3") == ["a13", "a03"]
    assert lines(api, label="none") == []


def test_confident_but_wrong_answers_come_with_their_true_label(api, context):
    store(context, sure("missed"), sure("right"), doubtful("caught"))
    label(context, {"right": True, "caught": False})
    given = {"correct": False, "true_label": "virginica", "reviewer": "ann", "comment": "No."}
    api.post("/v1/feedback", json={"answer_id": "missed"} | given)
    [line] = lines(api, confident_wrong=True)
    assert line.items() >= api.get("/v1/answers/missed").json().items()
    assert line["feedback"][0].items() >= given.items()


def test_formulas_stay_text_in_every_column(api, context):
    for formula in FORMULAS:
        named = dict.fromkeys(("question", "answer", "service", "model", "trace_id"), formula)
        store(context, sure(formula, tools=[{"name": formula}], **named))
        said = dict.fromkeys(("answer_id", "reviewer", "comment", "true_label"), formula)
        assert api.post("/v1/feedback", json=said | {"correct": False}).status_code == 200
    text = api.get("/v1/export?format=csv").content.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert sorted(row["question"] for row in rows) == sorted(f"'{each}" for each in FORMULAS)
    starts = {cell[:1] for row in rows for cell in row.values()}
    assert starts.isdisjoint("=+-@\t\r \uff1d")


def test_the_feedback_command_reads_the_csv_back(api, context):
    given = {
        "plain": (True, None),
        "-dash": (False, "=virginica"),
        '\'é;"x",y': (False, "'t Hooft"),
    }
    store(context, *(sure(key, question='Two\nlines, "quoted"; =1') for key in given))
    for key, (correct, true_label) in given.items():
        api.post(
            "/v1/feedback", json={"answer_id": key, "correct": correct, "true_label": true_label}
        )
    read = [row.feedback for row in read_sheet(api.get("/v1/export?format=csv").content)]
    assert {each.answer_id: (each.correct, each.true_label) for each in read} == given


@pytest.mark.parametrize(
    ("query", "cause"),
    [("format=xlsx", "format"), ("servce=a", "servce"), ("since=soon", "a day or a time")],
)
def test_a_mistake_is_refused_before_the_file_starts(api, query, cause):
    reply = api.get(f"/v1/export?{query}")
    assert reply.is_client_error
    assert cause in reply.json()["detail"]
