import gzip

import pytest
from google.rpc.status_pb2 import Status

from tests.support.otlp import as_json, as_protobuf, classifier_trace
from tests.support.running import client_of
from tests.support.sending import stored

PROTOBUF = {"Content-Type": "application/x-protobuf"}
JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("encode", "headers", "empty"), [(as_protobuf, PROTOBUF, b""), (as_json, JSON, b"{}")]
)
def test_a_gzipped_export_is_acknowledged_in_its_own_encoding(api, encode, headers, empty):
    body = gzip.compress(encode(classifier_trace().spans))

    reply = api.post("/v1/traces", content=body, headers=headers | {"Content-Encoding": "gzip"})

    assert (reply.status_code, reply.content) == (200, empty)
    assert reply.headers["content-type"] == headers["Content-Type"]
    assert len(stored(api)) == 1
    assert api.post("/v1/logs", content=empty, headers=headers).status_code == 200


def test_an_undecodable_export_gets_a_status_that_names_the_cause(api):
    reply = api.post("/v1/traces", content=b"\xffjunk", headers=PROTOBUF)
    assert (reply.status_code, "protobuf" in Status.FromString(reply.content).message) == (
        400,
        True,
    )

    reply = api.post("/v1/logs", content=b"{", headers=JSON)
    assert (reply.status_code, "JSON" in reply.json()["message"]) == (400, True)


def test_with_a_token_only_the_probes_are_open(make_context):
    api = client_of(make_context(token="s3cret"))

    assert [api.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert [api.get(path).status_code for path in ("/metrics", "/v1/answers")] == [401, 401]
    for token, status in (("wrong", 401), ("s3cret", 200)):
        reply = api.post("/v1/traces", headers={"Authorization": f"Bearer {token}"})
        assert reply.status_code == status


def test_the_ingest_role_takes_writes_and_shows_nothing(make_context):
    api = client_of(make_context(roles=["ingest"]))
    assert api.post("/v1/traces").status_code == 200
    assert api.get("/v1/answers/a1").status_code == 404
    assert api.get("/v1/dead-letters").status_code == 404
