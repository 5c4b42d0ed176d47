import gzip
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from tests.support.records import iris_record
from tests.support.running import all_rows, client_of, total

FULL = iris_record(
    time="2026-12-25T10:00:00Z",
    token_logprobs=[-0.4, -0.1],
    samples=[{"text": "Versicolor.", "token_logprobs": [-0.4, -0.1]}, {"text": "Virginica."}],
    votes=["classify_iris", "classify_iris", "search"],
    messages=[],
    tool_definitions=[],
)


def test_a_record_is_scored_stored_and_returned_the_same_everywhere(api):
    answer = api.post("/v1/answers", json=FULL).json()

    tool = -(0.6 * math.log(0.6) + 0.4 * math.log(0.4))
    assert answer["scores"] == pytest.approx(
        {
            "tool_entropy": tool,
            "predictive_entropy": 0.25,
            "semantic_entropy": math.log(2),
            "sta_p": tool + 0.25,
            "sta_s": tool + math.log(2),
            "marginal_entropy": None,
            "ensemble_certainty": 2 / 3,
            "call_confidence": None,
        }
    )
    assert (answer["status"], answer["time"]) == ("scored", "2026-12-25T10:00:00Z")
    assert (answer["flag_reasons"], answer["stage_in_doubt"]) == (["sta_s"], "tool")
    assert answer["unavailable"]["call_confidence"]
    assert api.get("/v1/answers/a1").json() == answer
    assert api.get("/v1/answers").json() == {"answers": [answer], "next": None}
    assert api.post("/v1/score", json=[FULL]).json() == [answer]
    assert len(api.get("/v1/evidence/a1").json()["samples"]) == 2


def test_scoring_alone_stores_nothing(api, context):
    before = all_rows(context)
    assert api.post("/v1/score", json=iris_record(question="?" * 50_000)).json()["flagged"]
    assert all_rows(context) == before


@pytest.mark.slow
@pytest.mark.parametrize("answer_id", ["a1", None])
def test_the_same_record_twice_is_one_row_counted_once(api, context, answer_id):
    record = iris_record(answer_id)
    first = api.post("/v1/answers", json=[record, record]).json()
    before = all_rows(context)

    again = api.post("/v1/answers", json=dict(reversed(record.items()))).json()

    assert first == [again, again]
    assert all_rows(context) == before
    assert total(context, "sidecar_answers_total") == 1


def test_replicas_that_get_the_same_records_at_once_store_each_once(make_context):
    replicas = [make_context() for _ in range(3)]
    records = [iris_record(f"a{n}") for n in range(50)]

    def send(number):
        ordered = records if number % 2 else records[::-1]
        return client_of(replicas[number]).post("/v1/answers", json=ordered).status_code

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(send, range(3))) == [200] * 3
    assert sum(total(replica, "sidecar_answers_total") for replica in replicas) == 50


def test_other_content_under_a_used_id_is_a_conflict_and_nothing_is_stored(api, context):
    api.post("/v1/answers", json=iris_record())
    before = all_rows(context)

    reply = api.post("/v1/answers", json=[iris_record("a2"), iris_record(answer="Setosa.")])

    assert reply.status_code == 409
    assert "'a1'" in reply.json()["detail"]
    assert all_rows(context) == before
    assert total(context, "sidecar_answers_total") == 1


def test_text_that_databases_refuse_is_stored_with_a_mark_in_its_place(api):
    odd = iris_record(
        "odd", answer="a\x00b\ud83d", tools=[{"name": "t", "result": {"k\x00": 10**30}}]
    )
    reply = api.post("/v1/answers", content=json.dumps([odd, iris_record()]))

    assert [answer["id"] for answer in reply.json()] == ["odd", "a1"]
    stored = api.get("/v1/answers/odd").json()
    assert stored["answer"] == "a\ufffdb\ufffd"
    assert stored["tools"][0]["result"] == {"k\ufffd": 10**30}
    assert api.get("/v1/answers?service=%00").json()["answers"] == []


def test_an_id_can_hold_any_text(api):
    api.post("/v1/answers", json=iris_record("a/b c?'; DROP TABLE answers"))
    assert api.get("/v1/answers/a%2Fb%20c%3F'; DROP TABLE answers").status_code == 200
    assert api.get("/v1/answers/absent").status_code == 404


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not valid JSON"),
        (b'{"question": "q"}', 400, "missing required field `answer`"),
        (b'{"question": "q", "answer": "a", "tols": []}', 400, "unknown field `tols`"),
        (b'[{"question": "q", "answer": "a"}, 5]', 400, "item 1"),
        (b'{"question": "q", "answer": "a", "time": "noon"}', 400, "$.time"),
        (json.dumps([{}] * 1001).encode(), 413, "at most 1000"),
        (b"[" * 5000, 413, "nested"),
    ],
    ids=range(7),
)
def test_a_bad_body_is_refused_with_its_cause(api, body, status, cause):
    reply = api.post("/v1/answers", content=body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


@pytest.mark.parametrize(
    ("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
def test_the_size_limit_holds_also_once_decompressed(make_context, encoding, pack):
    api = client_of(make_context(ingest={"max_body_bytes": 2000}))
    headers = {"Content-Encoding": encoding}
    small, large = (json.dumps(iris_record(question="q" * n)).encode() for n in (1, 5000))

    assert api.post("/v1/answers", content=pack(small), headers=headers).status_code == 200
    assert api.post("/v1/answers", content=pack(large), headers=headers).status_code == 413
    assert api.post("/v1/answers", content=large).status_code == 413
    assert api.post("/v1/answers", content=iter([large])).status_code == 413
    assert api.post("/v1/answers", content=small, headers=headers).status_code == 400


def test_pages_give_every_answer_once_newest_first(api):
    records = [
        iris_record(
            f"a{n:02}", top=0.5 if n % 2 else 0.99, time=f"2026-01-01T00:00:0{n // 5}+02:00"
        )
        for n in range(23)
    ]
    api.post("/v1/answers", json=records)

    seen, cursor = [], ""
    while cursor is not None:
        page = api.get("/v1/answers", params={"limit": 4, "cursor": cursor}).json()
        seen += [answer["id"] for answer in page["answers"]]
        cursor = page["next"]

    assert seen == [record["id"] for record in reversed(records)]
    assert len(api.get("/v1/answers?flagged=true&service=clinic").json()["answers"]) == 11
    assert len(api.get("/v1/answers?flagged=false").json()["answers"]) == 12
    assert (
        len(api.get("/v1/answers?trace_id=&service=&flagged=&limit=&cursor=").json()["answers"])
        == 23
    )
    assert api.get("/v1/answers?cursor=nonsense").status_code == 400
    assert "limit" in api.get("/v1/answers?limit=1001").json()["detail"]
