"""What each token may do, on every route, and what happens to those who guess."""

import re

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from sidecar.web import credentials
from sidecar.web.rights import need_of
from tests.support.doubt import doubtful
from tests.support.running import client_of

RIGHTS = ("ingest", "feedback", "review", "metrics", "admin")
TOKENS = {right: f"{right}-old,{right}-new" for right in RIGHTS}
MAY = {
    "ingest-new": {"ingest"},
    "feedback-new": {"feedback"},
    "review-new": {"review", "feedback"},
    "metrics-new": {"metrics"},
    "admin-new": set(RIGHTS),
    "everything": set(RIGHTS),
}
# Written out apart from the routes. Any other read needs review, and any other write admin.
NEEDS = {
    "nothing": ["GET /healthz", "GET /readyz", "GET /sign-in", "POST /sign-in", "POST /sign-out"],
    "token": ["GET /openapi.json"],
    "metrics": ["GET /metrics"],
    "feedback": ["POST /v1/feedback", "POST /v1/feedback/rows", "POST /v1/signals"],
    "ingest": [
        "POST /api/public/otel/v1/traces",
        *(f"POST /v1/{name}" for name in ("traces", "logs", "metrics", "answers", "score")),
    ],
    "review": [
        "POST /v1/answers/x/resample",
        *(f"POST /queue/{name}" for name in ("label", "undo", "hold", "skip", "unskip")),
    ],
}
LONG = "0123456789abcdef01234567"

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def locked(make_context):
    return client_of(make_context(token="everything", tokens=TOKENS))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def routes_of(app):
    for route in iter_route_contexts(app.routes):
        if route.path != "/static":
            for method in route.methods:
                yield method, re.sub(r"{.*?}", "x", route.path), need_of(route.endpoint)


def sign_in(client, token):
    return client.post("/sign-in", data={"token": token}, follow_redirects=False)


def guess(client, numbers):
    return [client.get("/metrics", headers=bearer(f"guess {n}")).status_code for n in numbers]


def test_every_route_states_the_right_that_it_should(locked):
    expected = {route: need for need, routes in NEEDS.items() for route in routes}
    stated = {f"{method} {path}": need for method, path, need in routes_of(locked.app)}
    assert expected.keys() <= stated.keys()
    for route, need in stated.items():
        others = ("review", "admin") if route.startswith("GET") else ("admin",)
        assert need in ([expected[route]] if route in expected else others), route


@pytest.mark.slow
def test_every_route_admits_its_right_and_no_other(locked):
    for method, path, need in routes_of(locked.app):
        if need == "nothing":
            continue
        assert locked.request(method, path).status_code == 401, path
        for token, rights in MAY.items():
            status = locked.request(method, path, headers=bearer(token)).status_code
            assert status not in (401, 500), (path, token)
            assert (status != 403) == (need in rights | {"token"}), (path, token)


def test_a_route_that_states_no_right_is_denied_even_with_no_token_set(api, locked):
    for client in (api, locked):
        client.app.add_api_route("/forgotten", lambda: "text")
        reply = client.get("/forgotten", headers=bearer("everything"))
        assert (reply.status_code, "states no right" in reply.text) == (403, True)


def test_a_refused_write_stores_nothing_and_names_the_right(locked):
    reply = locked.post("/v1/answers", json=doubtful("a"), headers=bearer("review-new"))
    assert "[tokens] ingest" in reply.json()["detail"]
    assert locked.get("/v1/answers/a", headers=bearer("review-new")).status_code == 404


def test_one_token_may_be_listed_under_several_rights(make_context):
    api = client_of(make_context(tokens={"ingest": "app", "feedback": "app"}))
    api.headers.update(bearer("app"))
    assert api.post("/v1/answers", json=doubtful("a")).status_code == 200
    label = {"answer_id": "a", "correct": True}
    assert api.post("/v1/feedback", json=label).json()["status"] == "applied"
    assert api.get("/v1/answers/a").status_code == 403


def test_a_rotation_ends_only_the_sign_ins_of_the_token_that_left(locked, make_context):
    passes = {
        age: {"Cookie": sign_in(locked, f"review-{age}").headers["Set-Cookie"].partition(";")[0]}
        for age in ("old", "new")
    }
    rotated = client_of(make_context(tokens={"review": "review-new"}))
    assert rotated.get("/v1/answers", headers=passes["new"]).status_code == 200
    assert rotated.get("/v1/answers", headers=passes["old"]).status_code == 401
    assert rotated.get("/v1/answers", headers=bearer("review-old")).status_code == 401


def test_a_sign_in_needs_the_review_right_and_grants_no_more(locked):
    assert sign_in(locked, "ingest-new").status_code == 403
    assert not locked.cookies
    assert sign_in(locked, "everything").status_code == 303
    for method, path, need in routes_of(locked.app):
        if need in ("ingest", "admin"):
            assert locked.request(method, path).status_code == 403, path
    assert locked.get("/queue").status_code == 200


def test_guesses_wait_longer_and_longer_and_learn_nothing_meanwhile(locked, clock):
    assert guess(locked, range(11)) == [401] * 10 + [429]
    assert locked.get("/metrics", headers=bearer("everything")).status_code == 429
    waits = []
    for number in range(20, 28):
        reply = sign_in(locked, "everything")
        assert (reply.status_code, "Try again" in reply.text) == (429, True)
        waits.append(int(reply.headers["Retry-After"]))
        clock.advance(seconds=waits[-1])
        assert sign_in(locked, f"guess {number}").status_code == 401
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]
    clock.advance(seconds=60)
    assert sign_in(locked, "everything").status_code == 303


def test_forged_cookies_count_as_guesses(locked):
    statuses = [
        locked.get("/", headers={"Cookie": f"sidecar_pass=9999999999.{n}"}).status_code
        for n in range(11)
    ]
    assert statuses == [401] * 10 + [429]


def test_a_guesser_keeps_out_neither_long_tokens_nor_other_addresses(make_context):
    api = client_of(make_context(token=LONG, tokens={"metrics": "short"}))
    assert guess(api, range(11))[-1] == 429
    elsewhere = TestClient(api.app, client=("192.0.2.7", 1))
    assert elsewhere.get("/metrics", headers=bearer("short")).status_code == 200
    assert api.get("/metrics", headers=bearer(LONG)).status_code == 200
    assert sign_in(api, LONG).status_code == 303
    assert api.get("/queue").status_code == 200


def test_an_exporter_that_repeats_a_stale_token_is_not_guessing(locked):
    assert set(guess(locked, [1, 2] * 20)) == {401}
    assert locked.get("/metrics", headers=bearer("everything")).status_code == 200


def test_changing_addresses_does_not_escape_the_wait(locked, monkeypatch, clock):
    def from_each(addresses):
        clients = (TestClient(locked.app, client=(address, 1)) for address in addresses)
        return [guess(client, [number])[0] for number, client in enumerate(clients)]

    assert from_each(f"2001:db8::{n}" for n in range(11))[-1] == 429
    monkeypatch.setattr(credentials, "MOST_CLIENTS", 3)
    assert from_each(f"192.0.2.{n}" for n in range(13))[-2:] == [401, 429]
    clock.advance(hours=1)
    assert set(from_each(f"192.0.2.{n}" for n in range(5))) == {401}
