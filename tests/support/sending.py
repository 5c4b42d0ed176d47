"""Sends traces to a sidecar, and reads its answers."""

from tests.support.otlp import as_protobuf


def send(api, spans, **options):
    reply = api.post("/v1/traces", content=as_protobuf(spans, **options))
    assert (reply.status_code, reply.content) == (200, b"")


def send_bodies(api, bodies):
    for body in bodies:
        reply = api.post(body.route, content=body.data, headers=body.headers)
        assert (reply.status_code, reply.content in (b"", b"{}")) == (200, True), reply.content


def stored(api):
    return api.get("/v1/answers?limit=1000").json()["answers"]


def sweep(context, **after):
    """Let time pass on the hand-moved clock, and do what is then due."""
    from sidecar.ingest.sweeper import Sweeper

    context.clock.advance(**after)
    sweeper = Sweeper(context)
    while sweeper.step():
        pass


def export_over_grpc(url, body, token=None, ca_file=None, service="trace.v1.Trace", **options):
    """Sends bytes as they are, and gives those of the reply."""
    import grpc

    address, direct = url.split("//")[-1], [("grpc.enable_http_proxy", 0)]
    if ca_file:
        trusting = grpc.ssl_channel_credentials(ca_file.read_bytes())
        channel = grpc.secure_channel(address, trusting, direct)
    else:
        channel = grpc.insecure_channel(address, direct)
    with channel:
        call = channel.unary_unary(f"/opentelemetry.proto.collector.{service}Service/Export")
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return call(body, timeout=60, metadata=metadata, **options)
