import gzip
import zlib

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult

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


def test_a_deflated_export_is_read_within_the_limit(make_context):
    api = client_of(make_context(ingest={"max_body_bytes": 3_000_000}))
    headers, body = JSON | {"Content-Encoding": "deflate"}, as_json(classifier_trace().spans)

    def status(content):
        return api.post("/v1/traces", content=content, headers=headers).status_code

    packed = zlib.compress(body + b" " * 2_500_000)
    assert [status(each) for each in (packed[:-9], packed + b"x", b"junk", b"")] == [400] * 4
    assert (status(zlib.compress(body + b" " * 3_000_000)), stored(api)) == (413, [])
    assert (status(packed), len(stored(api))) == (200, 1)


def test_an_unknown_encoding_gets_a_status(api):
    reply = api.post("/v1/traces", content=b"x", headers=PROTOBUF | {"Content-Encoding": "br"})
    assert (reply.status_code, "deflate" in Status.FromString(reply.content).message) == (415, True)


def test_a_sender_of_metrics_is_told_once_a_day_that_they_are_not_kept(api, clock):
    metric = {"name": "tokens", "sum": {"dataPoints": [{"asInt": "1"}, {"asInt": "2"}]}}
    export = {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}

    def told():
        return api.post("/v1/metrics", json=export).raise_for_status().json().get("partialSuccess")

    first = told()
    assert first["rejectedDataPoints"] == "2"
    assert "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT" in first["errorMessage"]
    assert told() is None
    clock.advance(hours=25)
    assert told() == first
    for headers in (JSON, PROTOBUF):
        assert api.post("/v1/metrics", content=b"\xff{", headers=headers).status_code == 400


def test_the_exporter_of_metrics_logs_nothing_and_the_sidecar_warns_once(serve, caplog):
    reader = InMemoryMetricReader()
    provider = MeterProvider(metric_readers=[reader], shutdown_on_exit=False)
    provider.get_meter("app").create_counter("tokens").add(1)
    exporter = OTLPMetricExporter(f"{serve().url}/v1/metrics", compression=Compression.Deflate)

    for _ in range(3):
        assert exporter.export(reader.get_metrics_data()) is MetricExportResult.SUCCESS
    assert [record.name for record in caplog.records] == ["sidecar.web.otlp_metrics"]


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
