"""OTLP over gRPC, and TLS on both ports, with OpenTelemetry's own exporters."""

import json
import shutil
import ssl
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import grpc
import httpx
import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from sidecar.config.load import settings_from
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.web import grpc_server
from sidecar.web.certificates import ServerCertificate
from tests.support.captures import Capture, assert_matches
from tests.support.otlp import as_protobuf, classifier_trace, text
from tests.support.running import client_of
from tests.support.sending import export_over_grpc, stored
from tests.support.services.certificates import Certificates

ANY_PORT = "127.0.0.1:0"
Code = grpc.StatusCode


def chat_through(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([text("user", "Open?")]),
        "gen_ai.output.messages": json.dumps([text("assistant", "Yes.")]),
    }
    provider.get_tracer("app").start_span("chat", attributes=attributes).end()
    provider.shutdown()


def refusal(*arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        export_over_grpc(*arguments, **options)
    return raised.value.code(), raised.value.details()


def tls_of(certificates):
    return dict(
        zip(("cert_file", "key_file"), map(str, certificates.issue("sidecar")), strict=True)
    )


def test_the_exporter_reaches_it_by_the_manuals_variables_with_tls_and_a_token(
    serve, tmp_path, monkeypatch
):
    certificates = Certificates(tmp_path)
    service = serve(
        grpc_listen=ANY_PORT, metrics_listen=ANY_PORT, token="t0ken", tls=tls_of(certificates)
    )
    variables = {
        "TRACES_ENDPOINT": service.grpc_url,
        "TRACES_HEADERS": "authorization=Bearer%20t0ken",
        "CERTIFICATE": str(certificates.ca_file),
        "COMPRESSION": "gzip",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)

    chat_through(OTLPSpanExporter(timeout=60))

    trusting = ssl.create_default_context(cafile=certificates.ca_file)
    reply = httpx.get(
        f"{service.url}/v1/answers", headers={"Authorization": "Bearer t0ken"}, verify=trusting
    )
    assert [answer["answer"] for answer in reply.json()["answers"]] == ["Yes."]
    assert refusal(service.grpc_url, b"", "t0ken")[0] == Code.UNAVAILABLE
    with pytest.raises(httpx.TransportError):
        httpx.get(service.url.replace("https", "http"))
    assert httpx.get(f"{service.metrics_url}/readyz").status_code == 200


def test_spans_and_logs_join_and_metrics_are_taken(serve):
    service, capture = serve(grpc_listen=ANY_PORT), Capture("otel-openai-v2-logs/classifier")
    names = {"traces": "trace.v1.Trace", "logs": "logs.v1.Logs"}
    for body in capture.bodies * 2:
        assert export_over_grpc(service.grpc_url, body.data, service=names[body.signal]) == b""

    assert_matches(stored(client_of(service.context)), capture.expected)
    assert export_over_grpc(service.grpc_url, b"", service="metrics.v1.Metrics") == b""


def test_each_refusal_has_the_status_that_exporters_expect(serve):
    tokens = {"ingest": ["writes"], "review": ["reads"]}
    url = serve(grpc_listen=ANY_PORT, tokens=tokens, ingest={"max_body_bytes": 20_000}).grpc_url
    good, large = (as_protobuf(classifier_trace(q).spans) for q in ("Which?", "a" * 20_000))

    assert refusal(url, good)[0] == refusal(url, good, "wrong")[0] == Code.UNAUTHENTICATED
    assert refusal(url, good, "reads")[0] == Code.PERMISSION_DENIED
    assert refusal(url, b"\xff\xff", "writes")[0] == Code.INVALID_ARGUMENT
    for packing in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        assert refusal(url, large, "writes", compression=packing)[0] == Code.RESOURCE_EXHAUSTED
    spans = classifier_trace().spans
    reply = export_over_grpc(url, as_protobuf([*spans, spans[0] | {"spanId": ""}]), "writes")
    assert ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans == 1
    guesses = [refusal(url, good, f"guess {number}") for number in range(12)]
    assert any("too many wrong tokens" in details for _, details in guesses)


def test_the_exporter_sends_again_after_an_outage(serve, monkeypatch):
    service, accept, outages = serve(grpc_listen=ANY_PORT), grpc_server.accept_export, [1]

    def failing_once(*arguments):
        if outages and outages.pop():
            raise UnavailableError("the database is down")
        return accept(*arguments)

    monkeypatch.setattr(grpc_server, "accept_export", failing_once)
    chat_through(OTLPSpanExporter(service.grpc_url, timeout=60))

    assert (outages, len(stored(client_of(service.context)))) == ([], 1)


def test_a_call_in_flight_is_stored_and_acknowledged_before_the_service_ends(serve, monkeypatch):
    service, accept = serve(grpc_listen=ANY_PORT), grpc_server.accept_export
    began, stopping = Event(), Event()

    def slow(*arguments):
        began.set()
        stopping.wait(30)
        return accept(*arguments)

    monkeypatch.setattr(grpc_server, "accept_export", slow)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(
            export_over_grpc, service.grpc_url, as_protobuf(classifier_trace().spans)
        )
        assert began.wait(30)
        threads.submit(lambda: service.wait() or stopping.set())
        service.__exit__()
        assert call.result() == b""


def test_a_message_that_never_comes_frees_its_thread(serve, monkeypatch):
    monkeypatch.setattr(grpc_server, "BODY_SECONDS", 0.05)
    address, never = serve(grpc_listen=ANY_PORT).grpc_url.removeprefix("http://"), Event()
    with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as raised:
        channel.stream_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(
            iter(never.wait, True), timeout=30
        )
    never.set()
    assert raised.value.code() == Code.CANCELLED


def test_a_port_in_use_or_open_to_all_is_refused(serve):
    taken = serve(grpc_listen=ANY_PORT).grpc_url.removeprefix("http://")
    with pytest.raises(SettingsError, match="is the port in use"):
        serve(grpc_listen=taken)
    with pytest.raises(SettingsError, match="beyond loopback and no token"):
        serve(grpc_listen="0.0.0.0:0")


def test_a_renewed_certificate_is_used_and_half_of_one_is_not(serve, tmp_path, caplog):
    old, new = Certificates(tmp_path / "old"), Certificates(tmp_path / "new")
    files, renewed = tls_of(old), tls_of(new)
    service = serve(grpc_listen=ANY_PORT, tls=files)

    def both_serve(authority):
        service._certificate.refresh()
        trusting = ssl.create_default_context(cafile=authority.ca_file)
        assert httpx.get(f"{service.url}/healthz", verify=trusting).is_success
        assert export_over_grpc(service.grpc_url, b"", ca_file=authority.ca_file) == b""

    shutil.copy(renewed["cert_file"], files["cert_file"])
    both_serve(old)
    assert "the old certificate stays in use" in caplog.text
    shutil.copy(renewed["key_file"], files["key_file"])
    both_serve(new)


def test_unusable_certificate_files_are_named(tmp_path):
    ours, other = tls_of(Certificates(tmp_path / "a")), tls_of(Certificates(tmp_path / "b"))
    with pytest.raises(SettingsError, match="set both cert_file and key_file"):
        settings_from({"tls": {"cert_file": ours["cert_file"]}})
    for key_file, message in (("absent", "cannot read"), (other["key_file"], "and its key")):
        with pytest.raises(SettingsError, match=message):
            ServerCertificate(Settings(tls=ours | {"key_file": key_file}).tls)
