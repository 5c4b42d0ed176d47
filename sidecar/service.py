"""Wires the roles of one process together, starts them and stops them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

from fastapi import FastAPI

from sidecar.config.settings import Settings
from sidecar.ingest.consumer import Consumer
from sidecar.pipeline.announcing import own_channels
from sidecar.pipeline.context import Context
from sidecar.store.schema import migrate
from sidecar.web.app import create_app, create_metrics_app
from sidecar.web.probe_routes import Problem
from sidecar.web.server import HttpServer
from sidecar.workers.calibrator import Calibrator
from sidecar.workers.loop import Loop
from sidecar.workers.notifier import NOTIFIERS
from sidecar.workers.resampler import worker_for_each_lane
from sidecar.workers.retention import Retention
from sidecar.workers.sweeper import Sweeper

log = logging.getLogger(__name__)

# Within the 30 seconds that Kubernetes waits. Work that is cut off is done again by a replica.
_SHUTDOWN_SECONDS = 20


class Service:
    """A context manager. `url` and `metrics_url` are empty for ports that it does not serve."""

    def __init__(self, settings: Settings) -> None:
        self.context = Context(settings)
        self.url = self.metrics_url = ""
        self._stop = threading.Event()
        self._stop_by = 0.0
        self._running: list[Loop] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.callback(self.context.database.close)
            migrate(self.context.database)
            self.context.calibrations.refresh()
            loops = list(self._loops())
            cleanup.callback(self._stop_loops)
            self._running = loops
            self.context.metrics.tasks = lambda: {loop.name: loop.works for loop in loops}
            self._serve(cleanup)
            for loop in loops:
                loop.start()
            cleanup.callback(self._ask_to_stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._cleanup.close()

    def _loops(self) -> Iterator[Loop]:
        context, stop, settings = self.context, self._stop, self.context.settings
        yield Loop("calibrations", context.calibrations.refresh, stop)
        yield Loop("sweeper", Sweeper(context).step, stop)
        yield Loop("retention", Retention(context).step, stop)
        for channel in own_channels(settings):
            notifier = NOTIFIERS[channel](context, self._public_url)
            yield Loop(f"{channel} notifier", notifier.step, stop, close=notifier.close)
        if "worker" in settings.roles:
            yield Loop("calibrator", Calibrator(context).step, stop)
            # Past the deadline, every job of a batch has been settled without its worker.
            deadline = settings.resample.deadline.total_seconds()
            for name, worker in worker_for_each_lane(context, stop).items():
                yield Loop(name, worker.step, stop, pause=0.25, longest_wait=deadline)
        if "ingest" in settings.roles and settings.kafka:
            consumer = Consumer(context, stop)
            yield Loop("kafka", consumer.step, stop, close=consumer.close)

    def _serve(self, cleanup: ExitStack) -> None:
        def listen(app: FastAPI, address: str) -> str:
            server = HttpServer(app, address)
            cleanup.callback(server.stop)
            server.start()
            return server.url

        settings = self.context.settings
        if _takes_requests(settings):
            self.url = listen(create_app(self.context, self._problems), settings.listen)
        if settings.metrics_listen:
            app = create_metrics_app(self.context, self._problems)
            self.metrics_url = listen(app, settings.metrics_listen)

    def _public_url(self) -> str:
        settings = self.context.settings
        own = self.url if "api" in settings.roles else f"http://{settings.listen}"
        return (settings.public_url or own).rstrip("/")

    def _problems(self) -> list[Problem]:
        """Of outages only Kafka's counts: a webhook or model server must not make us unready."""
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
