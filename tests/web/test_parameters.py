"""No parameter of the API is ignored, and the filters of `GET /v1/answers`."""

import re

import pytest
from sqlalchemy import update

from sidecar.store.tables import answers
from tests.support.records import iris_record
from tests.support.running import all_rows


def ids(api, query=""):
    reply = api.get(f"/v1/answers?{query}")
    assert reply.status_code == 200, reply.text
    return sorted(answer["id"] for answer in reply.json()["answers"])


def store(api, *records):
    api.post("/v1/answers", json=records).raise_for_status()


@pytest.mark.slow
def test_every_api_route_refuses_an_unknown_parameter_and_changes_nothing(context, api):
    store(api, iris_record())
    before, paths = all_rows(context), api.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1/")]
    assert len(routes) > 15

    for method, path in routes:
        for query in ("stray=1", "stray=", "stray"):
            url = f"{re.sub('{.*}', 'a1', path)}?{query}"
            reply = api.request(method, url, json={"answer_ids": ["a1"]})
            assert (reply.status_code, "'stray'" in reply.text) == (400, True), url
    assert all_rows(context) == before


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("/v1/answers?sessionId=s1", "did you mean session_id?"),
        ("/v1/answers?tags=a:b", "did you mean tag?"),
        ("/v1/export?servce=shop", "did you mean service?"),
        ("/v1/calibration?class_name=a", "did you mean class?"),
        ("/v1/answers/a1?x=1", "This route takes none."),
        ("/v1/answers?service=a&service=b", "service is given more than once"),
        ("/v1/answers?session_id=", "session_id is blank"),
        ("/v1/answers?flagged", "flagged has no value"),
        ("/v1/answers?tag=release", "KEY:VALUE"),
    ],
)
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_refusal_names_the_mistake(api, url, cause):
    reply = api.get(url)
    assert (reply.status_code, cause in reply.json()["detail"]) == (400, True), reply.text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_probes_metrics_and_pages_take_what_scrapers_and_links_add(api):
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", "/", "/queue", "/answers"):
        assert api.get(f"{path}?utm_source=chat&_=1").status_code == 200, path
    assert ids(api, "service=&limit=5&limit=5&") == []


def test_answers_are_found_by_session_and_time(api):
    times = {"a": "01T00:00:00Z", "b": "01T23:59:59.5Z", "c": "02T00:00:00Z"}
    sessions = {"a": "s1", "b": "s2", "c": "s1"}
    store(api, *(iris_record(n, time=f"2026-03-{times[n]}", session_id=sessions[n]) for n in times))

    assert ids(api, "session_id=s1") == ["a", "c"]
    assert ids(api, "session_id=S1") == []
    assert ids(api, "since=2026-03-01&until=2026-03-01") == ["a", "b"]
    assert ids(api, "since=2026-03-02") == ["c"]
    assert ids(api, "since=2026-03-01T00:00:01&session_id=s1") == ["c"]
    assert ids(api, "until=2026-03-01T00:00:00Z") == ["a"]
    for zoned in (
        "2026-03-02T01:00:00%2B02:00",
        "2026-03-02T01:00:00+02:00",
        "2026-03-01T18:00-05",
    ):
        assert ids(api, f"since={zoned}") == ["b", "c"]
    for wrong in ("yesterday", "2026-13-01", "0001-01-01T00:00:00%2B05:00"):
        assert "a day or a time" in api.get(f"/v1/answers?since={wrong}").json()["detail"]


def test_a_tag_must_match_whole_and_in_its_case(api):
    tags = {
        "a": {"release": "1.2", "prompt": "v:7"},
        "b": {"prerelease": "1.2", "release": "1.20", "note": 'é%_"\\'},
        "c": {"note": ',"release":"1.2"'},
        "d": None,
    }
    store(api, *(iris_record(name, tags=given) for name, given in tags.items()))

    assert ids(api, "tag=release:1.2") == ["a"]
    assert ids(api, "tag=release:1.2&tag=prompt:v:7") == ["a"]
    assert ids(api, "tag=note:%C3%A9%25_%22%5C") == ["b"]
    for missed in ("Release:1.2", "release:1_2", "release:", "release:1.20&tag=prompt:v:7"):
        assert ids(api, f"tag={missed}") == []


def test_answers_are_found_by_a_finding(api):
    failed = {"name": "refund", "arguments": {}, "error": "timed out"}
    store(api, iris_record("failed", tools=[failed]), iris_record("fine"))
    code = api.get("/v1/answers/failed").json()["findings"][0]["code"]

    assert ids(api, f"finding={code}") == ["failed"]
    assert ids(api, f"finding={code[:-1]}") == []


def test_pages_in_order_of_doubt_hold_every_answer_once(context, api):
    doubts = {"a": 0.3, "b": None, "c": 0.9, "d": 0.3, "e": 0.0, "f": None}
    store(api, *map(iris_record, doubts), iris_record("other", service="shop"))
    with context.transaction() as tx:
        for name, doubt in doubts.items():
            named = update(answers).where(answers.c.id == name)
            tx.connection.execute(named.values(doubt=doubt))

    seen, cursor = [], ""
    while cursor is not None:
        page = api.get(f"/v1/answers?order=doubt&service=clinic&limit=1&cursor={cursor}").json()
        seen, cursor = seen + [answer["id"] for answer in page["answers"]], page["next"]

    assert seen == ["c", "d", "a", "e", "f", "b"]
    by_time = api.get("/v1/answers?limit=1").json()["next"]
    assert api.get(f"/v1/answers?order=doubt&cursor={by_time}").status_code == 400
