"""OTLP over gRPC, with the tokens, limits and storing of OTLP over HTTP. It needs an extra."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import unquote

import grpc
from google.protobuf.message import Message

from sidecar.answers.context import Context
from sidecar.config.settings import split_address
from sidecar.domain.errors import (
    InvalidInputError,
    SettingsError,
    SidecarError,
    TooLargeError,
    UnavailableError,
)
from sidecar.ingest.exports import accept_export
from sidecar.parsing.json_values import clean_text
from sidecar.web.certificates import ServerCertificate
from sidecar.web.common import BODY_SECONDS
from sidecar.web.credentials import Credentials, TooManyGuessesError, rights_by_token
from sidecar.web.errors import release
from sidecar.web.otlp_metrics import MetricsSenders
from sidecar.web.probe_routes import NO_DATABASE, Problems

# Each may hold one whole message. The others wait unread, so their senders wait too.
_CALLS_AT_ONCE = 8
_SECONDS_TO_FINISH = 15
# Exporters send again after UNAVAILABLE, and drop the export after the others.
_CODES = {
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    TooManyGuessesError: grpc.StatusCode.UNAVAILABLE,
    TooLargeError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    InvalidInputError: grpc.StatusCode.INVALID_ARGUMENT,
}

# Gets a message and its sender's address.
_Take = Callable[[bytes, str], Message]


class GrpcServer:
    def __init__(
        self,
        context: Context,
        address: str,
        problems: Problems,
        certificate: ServerCertificate | None,
    ) -> None:
        self._context, self._problems = context, problems
        rights = rights_by_token(context.settings)
        self._credentials = Credentials(rights, context.clock) if rights else None
        self._credentials_lock = threading.Lock()
        options = {
            # The limit also holds once a message is decompressed.
            "grpc.max_receive_message_length": min(
                context.settings.ingest.max_body_bytes, 2**31 - 1
            ),
            # Or a second server on the port would quietly get half of the traffic.
            "grpc.so_reuseport": 0,
            # Clients then connect again, and so spread over new replicas.
            "grpc.max_connection_age_ms": 300_000,
        }
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "grpc")
        self._server = grpc.server(self._threads, self._services(), options=list(options.items()))
        try:
            if certificate:
                port = self._server.add_secure_port(address, _server_credentials(certificate))
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise SettingsError(f"cannot listen on {address}: is the port in use?") from None
        self.url = f"{'https' if certificate else 'http'}://{address.rpartition(':')[0]}:{port}"

    def start(self) -> None:
        self._server.start()

    def begin_stop(self) -> None:
        """Takes no new calls, and lets those in flight finish."""
        self._server.stop(_SECONDS_TO_FINISH)

    def stop(self) -> None:
        self._server.stop(_SECONDS_TO_FINISH).wait()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _services(self) -> list[grpc.GenericRpcHandler]:
        context, senders = self._context, MetricsSenders()
        takers: dict[str, _Take] = {
            "trace.v1.TraceService": lambda body, _: accept_export(context, body, "traces"),
            "logs.v1.LogsService": lambda body, _: accept_export(context, body, "logs"),
            "metrics.v1.MetricsService": lambda body, sender: senders.reply(
                sender, body, False, context.clock()
            ),
        }
        # On the wire a stream of one is a plain call, and this way the token is checked first.
        return [
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{name}",
                {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, take))},
            )
            for name, take in takers.items()
        ]

    def _export(self, take: _Take, messages: Iterator[bytes], call: grpc.ServicerContext) -> bytes:
        sender = _host_of(call.peer())
        try:
            self._authorise(call, sender)
            if NO_DATABASE in self._problems():
                raise UnavailableError("the database is unavailable: the sidecar is waiting for it")
            body = _receive(messages, call)
            with self._context.in_flight.bodies.share(len(body)):
                return take(body, sender).SerializeToString()
        except SidecarError as error:
            release(error)
            codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
            call.abort(next(codes, grpc.StatusCode.INTERNAL), clean_text(str(error))[:2000])

    def _authorise(self, call: grpc.ServicerContext, sender: str) -> None:
        if self._credentials is None:
            return
        offered = str(dict(call.invocation_metadata()).get("authorization", ""))
        scheme, _, token = offered.partition(" ")
        with self._credentials_lock:
            is_bearer = scheme.lower() == "bearer"
            granted = self._credentials.rights_of(token.encode(), sender) if is_bearer else ()
        if not granted:
            message = "send a valid token as authorization: Bearer TOKEN"
            call.abort(grpc.StatusCode.UNAUTHENTICATED, message)
        if "ingest" not in granted:
            message = "this needs the ingest right: send SIDECAR_TOKEN, or one in [tokens] ingest"
            call.abort(grpc.StatusCode.PERMISSION_DENIED, message)


def _receive(messages: Iterator[bytes], call: grpc.ServicerContext) -> bytes:
    """A message that never ends would keep its thread for good."""
    cut_off = threading.Timer(BODY_SECONDS, call.cancel)
    cut_off.daemon = True
    cut_off.start()
    try:
        return next(messages)
    except StopIteration:
        raise InvalidInputError("the call has no message") from None
    finally:
        cut_off.cancel()


def _host_of(peer: str) -> str:
    """Of a peer such as `ipv6:%5B::1%5D:50000`."""
    return split_address(unquote(peer).partition(":")[2])[0]


def _server_credentials(certificate: ServerCertificate) -> grpc.ServerCredentials:
    def current() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([certificate.pair])

    return grpc.dynamic_ssl_server_credentials(current(), current)
