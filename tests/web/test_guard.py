"""Who gets in: the token, the sign-in, other sites and other host names."""

import httpx
import pytest

from sidecar.domain.errors import SettingsError
from tests.support.doubt import doubtful
from tests.support.running import client_of

TOKEN = "open-sesame"
PAGE = {"Accept": "text/html"}

# The guard never reads the database.
pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def locked(make_context):
    return client_of(make_context(token=TOKEN))


def sign_in(client, headers=None, **form):
    form = {"token": TOKEN} | form
    return client.post("/sign-in", data=form, headers=headers, follow_redirects=False)


def test_without_the_token_only_probes_and_the_form_answer(locked):
    for path in ("/", "/queue", "/answers/a", "/v1/answers", "/v1/export", "/metrics", "/nothing"):
        for headers in ({}, PAGE, {"Authorization": "Bearer wrong"}):
            reply = locked.get(path, headers=headers)
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert locked.post("/queue/label", json={}).status_code == 401
    assert "Bearer" in locked.get("/v1/answers", headers=PAGE).json()["detail"]
    assert 'type="password"' in locked.get("/", headers=PAGE).text
    for path in ("/healthz", "/readyz", "/sign-in", "/static/base.css"):
        assert locked.get(path).status_code == 200
    assert locked.get("/", headers={"Authorization": f"bearer {TOKEN}"}).status_code == 200


def test_the_cookie_hides_the_token_and_works_on_every_replica(locked, make_context, clock):
    cookie = sign_in(locked).headers["Set-Cookie"]
    assert TOKEN not in cookie
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    assert "Secure" not in cookie
    sent = {"Cookie": cookie.partition(";")[0]}
    replica = client_of(make_context(token=TOKEN))
    assert replica.get("/v1/export", headers=sent).status_code == 200
    assert client_of(make_context(token="new")).get("/", headers=sent).status_code == 401
    clock.advance(days=7, seconds=1)
    assert replica.get("/", headers=sent).status_code == 401


def test_the_cookie_is_secure_behind_a_proxy_that_ends_tls(locked):
    assert "Secure" in sign_in(locked, {"Origin": "https://127.0.0.1"}).headers["Set-Cookie"]


def test_an_altered_cookie_is_refused(locked):
    expiry, signature = sign_in(locked).cookies["sidecar_pass"].split(".")
    locked.cookies.clear()
    for value in (f"{int(expiry) + 1}.{signature}", expiry, TOKEN, "²." + signature, "9" * 5000):
        cookie = f"sidecar_pass={value}".encode()
        assert locked.get("/", headers={"Cookie": cookie}).status_code == 401


def test_a_wrong_or_huge_sign_in_gets_no_cookie(locked):
    assert sign_in(locked, token="wrong").status_code == 401
    assert sign_in(locked, next="/" * 40_000).status_code == 413
    assert locked.post("/sign-in", content=b"\xff=%ff").status_code == 401
    assert not locked.cookies


def test_signing_in_never_leads_to_another_site(locked):
    assert sign_in(locked, next="/answers/a%2Fb?x=1").headers["Location"] == "/answers/a%2Fb?x=1"
    for wanted in ("//other.test", "/\\other.test", "/\t/other.test", "https://other.test", ""):
        assert sign_in(locked, next=wanted).headers["Location"] == "/"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.test"}, 200),
        ({"Origin": "http://127.0.0.1"}, 200),
        ({"Origin": "https://sidecar.test"}, 200),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:8080"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_programs_and_our_own_pages_may_write(make_context, headers, status):
    api = client_of(make_context(public_url="https://sidecar.test"))
    assert api.post("/v1/answers", json=doubtful("a"), headers=headers).status_code == status
    assert (api.get("/v1/answers/a").status_code == 200) == (status == 200)


def test_another_site_may_link_to_a_page_but_not_load_it(api):
    def status(use):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": use}
        return api.get("/queue", headers=headers).status_code

    assert [status(use) for use in ("document", "image", "iframe", "empty")] == [200, 403, 403, 403]


def test_on_loopback_with_no_token_a_foreign_host_is_refused(make_context):
    review = {"allowed_hosts": ["Box.test"]}
    api = client_of(make_context(public_url="https://sidecar.test:8443", review=review))
    for host in ("localhost:4318", "127.0.0.2", "[::1]:4318", "sidecar.test:8443", "box.test:1"):
        assert api.get("/v1/answers", headers={"Host": host}).status_code == 200, host
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:4318", "[", "."):
        reply = api.get("/v1/answers", headers={"Host": host})
        assert (reply.status_code, "allowed_hosts" in reply.text) == (403, True), host
    assert api.get("/healthz", headers={"Host": "other.test"}).status_code == 200


def test_any_host_will_do_with_a_token(locked):
    headers = {"Host": "other.test", "Authorization": f"Bearer {TOKEN}"}
    assert locked.get("/", headers=headers).status_code == 200


@pytest.mark.parametrize("listen", ["0.0.0.0:4318", "[::]:4318", "192.0.2.1:1", "sidecar:4318"])
def test_beyond_loopback_takes_a_token_or_consent(make_context, listen):
    with pytest.raises(SettingsError, match="--allow-no-token"):
        client_of(make_context(listen=listen))
    locked = client_of(make_context(listen=listen, tokens={"ingest": TOKEN}))
    assert locked.get("/v1/answers").status_code == 401


def test_an_open_sidecar_on_a_network_still_refuses_a_rebound_name(make_context):
    api = client_of(make_context(listen="0.0.0.0:4318", allow_no_token=True))
    for host in (
        "sidecar:4318",
        "192.0.2.1:4318",
        "[2001:db8::1]",
        "sidecar.llm.svc",
        "a.internal",
    ):
        assert api.get("/v1/answers", headers={"Host": host}).status_code == 200, host
    rebound = {"Host": "other.test"}
    assert api.get("/v1/answers", headers=rebound).status_code == 403
    from_browser = rebound | {"Origin": "http://other.test"}
    assert api.post("/v1/answers", json=doubtful("a"), headers=from_browser).status_code == 403
    assert api.post("/v1/answers", json=doubtful("a"), headers=rebound).status_code == 200


def test_the_metrics_port_has_no_guard(serve, database_url):
    service = serve(database=database_url, token=TOKEN, metrics_listen="127.0.0.1:0")
    reply = httpx.get(f"{service.metrics_url}/metrics", headers={"Host": "other.test"})
    assert reply.status_code == 200


def test_a_process_without_the_api_role_has_no_pages(make_context):
    api = client_of(make_context(token=TOKEN, roles=["ingest"]))
    assert "Bearer" in api.get("/", headers=PAGE).json()["detail"]
    assert sign_in(api).status_code == 401
