"""Wires the roles of one process together, starts them and stops them."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from fastapi import FastAPI

from sidecar.answers.context import Context
from sidecar.answers.conversations.rechecks import run_rechecks
from sidecar.answers.notices import own_channels
from sidecar.config.scoring import scoring_settings
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError, SidecarError, UnavailableError
from sidecar.evidence.worker import worker_for_each_lane
from sidecar.ingest.consumer import Consumer
from sidecar.ingest.sweeper import Sweeper
from sidecar.loop import Loop
from sidecar.notify.notifier import NOTIFIERS
from sidecar.notify.write_back import ScoreWriter
from sidecar.privacy.retention import Retention
from sidecar.review.calibrator import Calibrator
from sidecar.review.trends.keeping import TrendWorker
from sidecar.store import service_settings
from sidecar.store.schema import may_pass, migrate
from sidecar.web.app import create_app, create_metrics_app
from sidecar.web.certificates import ServerCertificate
from sidecar.web.guard import refuse_exposure
from sidecar.web.probe_routes import NO_DATABASE, Problem
from sidecar.web.server import HttpServer

if TYPE_CHECKING:
    from sidecar.web.grpc_server import GrpcServer

log = logging.getLogger(__name__)

# Within the 30 seconds that Kubernetes waits. Work that is cut off is done again by a replica.
_SHUTDOWN_SECONDS = 20
_NO_GRPC = "OTLP over gRPC needs the extra `grpc`: pip install 'llm-uncertainty-sidecar[grpc]'"


class Service:
    """A context manager. Each URL is empty for a port that it does not serve."""

    def __init__(self, settings: Settings, stop: threading.Event | None = None) -> None:
        self.context = Context(settings)
        self.url = self.grpc_url = self.metrics_url = ""
        self._certificate = ServerCertificate(settings.tls) if _needs_tls(settings) else None
        self._stop = stop or threading.Event()
        self._stop_by = 0.0
        self._running: list[Loop] = []
        self._cleanup = ExitStack()
        self._prepared = self._settings_stored = False
        self._failure: SidecarError | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.context.database.close)
            with suppress(UnavailableError):
                self._prepare()
            if self._failure:
                raise self._failure
            loops = list(self._loops())
            cleanup.callback(self._stop_loops)
            self._running = [*loops]
            self.context.metrics.tasks = lambda: {loop.name: loop.works for loop in loops}
            self._serve(cleanup)
            for loop in loops if self._prepared else [self._waiting_loop(loops)]:
                loop.start()
            cleanup.callback(self._ask_to_stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    def wait(self) -> None:
        """Until it is told to stop. Raises the cause if its database comes up and is unusable."""
        self._stop.wait()
        if self._failure:
            raise self._failure

    def _prepare(self) -> None:
        """Raises `UnavailableError` while the database may yet come up."""
        context = self.context
        try:
            migrate(context.database)
            context.calibrations.refresh()
            context.history.refresh()
            with suppress(UnavailableError):  # Reads go on while the database takes no writes.
                self._store_settings()
        except SidecarError as error:
            if isinstance(error, UnavailableError) and may_pass(context.database, error):
                raise
            self._failure = error
            self._stop.set()
        else:
            self._prepared = True

    def _store_settings(self) -> None:
        """Once, for `sidecar rescore` and `sidecar import`."""
        if not self._settings_stored:
            settings = self.context.settings
            with self.context.database.transaction() as connection:
                scoring, patterns = scoring_settings(settings), settings.privacy.redact_patterns
                service_settings.save(connection, settings.roles, scoring, bool(patterns))
            self._settings_stored = True

    def _waiting_loop(self, loops: list[Loop]) -> Loop:
        """Starts the others once the database is up and migrated."""

        def step() -> None:
            if not self._prepared:
                self._prepare()
                if self._prepared:
                    for loop in loops:
                        loop.start()

        waiting = Loop("start-up", step, self._stop, longest_wait=math.inf)
        self._running.insert(0, waiting)
        return waiting

    def _loops(self) -> Iterator[Loop]:
        context, stop, settings = self.context, self._stop, self.context.settings
        yield Loop("settings", self._store_settings, stop)
        if self._certificate:
            yield Loop("certificate", self._certificate.refresh, stop, pause=5)
        yield Loop("calibrations", context.calibrations.refresh, stop)
        yield Loop("history", context.history.refresh, stop)
        yield Loop("conversations", partial(run_rechecks, context), stop)
        yield Loop("sweeper", Sweeper(context).step, stop)
        yield Loop("retention", Retention(context).step, stop)
        for channel in own_channels(settings):
            notifier = NOTIFIERS[channel](context, self._public_url)
            yield Loop(f"{channel} notifier", notifier.step, stop, close=notifier.close)
        for destination in dict.fromkeys(settings.write_back.to):
            writer = ScoreWriter(context, destination, self._public_url)
            yield Loop(f"{destination} write-back", writer.step, stop, close=writer.close)
        if "worker" in settings.roles:
            yield Loop("calibrator", Calibrator(context).step, stop)
            yield Loop("trends", TrendWorker(context).step, stop, pause=2)
            # Past the deadline, every job of a batch has been settled without its worker.
            deadline = settings.resample.deadline.total_seconds()
            for name, worker in worker_for_each_lane(context, stop).items():
                yield Loop(name, worker.step, stop, pause=0.25, longest_wait=deadline)
        if "ingest" in settings.roles and settings.kafka:
            consumer = Consumer(context, stop)
            yield Loop("kafka", consumer.step, stop, close=consumer.close)

    def _serve(self, cleanup: ExitStack) -> None:
        def listen(app: FastAPI, address: str, tls: ServerCertificate | None = None) -> str:
            server = HttpServer(app, address, tls.context if tls else None)
            cleanup.callback(server.stop)
            server.start()
            return server.url

        settings = self.context.settings
        grpc_server = self._grpc_server()
        if grpc_server:
            cleanup.callback(grpc_server.stop)
            grpc_server.start()
            self.grpc_url = grpc_server.url
        if _takes_requests(settings):
            app = create_app(self.context, self._problems)
            self.url = listen(app, settings.listen, self._certificate)
        if settings.metrics_listen:
            app = create_metrics_app(self.context, self._problems)
            self.metrics_url = listen(app, settings.metrics_listen)

        if grpc_server:  # So that its calls and the requests finish side by side.
            cleanup.callback(grpc_server.begin_stop)

    def _grpc_server(self) -> "GrpcServer | None":
        settings = self.context.settings
        if not (settings.grpc_listen and {"ingest", "api"} & set(settings.roles)):
            return None
        refuse_exposure(settings)
        try:
            from sidecar.web.grpc_server import GrpcServer
        except ModuleNotFoundError:
            raise SettingsError(_NO_GRPC) from None
        return GrpcServer(self.context, settings.grpc_listen, self._problems, self._certificate)

    def _public_url(self) -> str:
        settings = self.context.settings
        scheme = "https" if settings.tls.cert_file else "http"
        own = self.url if "api" in settings.roles else f"{scheme}://{settings.listen}"
        return (settings.public_url or own).rstrip("/")

    def _problems(self) -> list[Problem]:
        """Of outages only Kafka's counts: a webhook or model server must not make us unready."""
        if not self._prepared:
            return [NO_DATABASE]
        return [
            Problem(loop.name, needs_restart=loop.broken)
            for loop in self._running
            if loop.broken or (loop.name == "kafka" and loop.problem)
        ]

    def _ask_to_stop(self) -> None:
        """The time that requests take to finish counts against the same limit."""
        self._stop_by = self._stop_by or time.monotonic() + _SHUTDOWN_SECONDS
        self._stop.set()

    def _stop_loops(self) -> None:
        self._ask_to_stop()
        for loop in filter(Loop.is_alive, self._running):
            loop.join(max(self._stop_by - time.monotonic(), 0))
            if loop.is_alive():
                log.warning("%s did not stop in time; its work will be done again", loop.name)


def _takes_requests(settings: Settings) -> bool:
    """Workers and Kafka consumers leave the default port free for an API on the same host."""
    over_http = "ingest" in settings.roles and not settings.kafka
    return "api" in settings.roles or over_http or "listen" in settings.model_fields_set


def _needs_tls(settings: Settings) -> bool:
    """A worker may share the settings, and not have the files."""
    return bool(settings.tls.cert_file and (_takes_requests(settings) or settings.grpc_listen))
