"""`sidecar serve` and `sidecar migrate`."""

import gc
import logging
import signal
import threading
from enum import StrEnum
from typing import Annotated

import typer

from sidecar.cli.logs import start_logging
from sidecar.cli.options import ConfigOption, DatabaseOption, KafkaOption

log = logging.getLogger("sidecar")


class Role(StrEnum):
    INGEST = "ingest"
    WORKER = "worker"
    API = "api"


def serve(
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="The address of the API and the review pages.",
            show_default="127.0.0.1:4318",
        ),
    ] = None,
    grpc_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A port for OTLP over gRPC.")
    ] = None,
    database: DatabaseOption = None,
    kafka: KafkaOption = None,
    config: ConfigOption = None,
    role: Annotated[
        list[Role] | None,
        typer.Option(help="What this process does; repeat it for more.", show_default="all"),
    ] = None,
    metrics_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A port for metrics and probes alone.")
    ] = None,
    allow_no_token: Annotated[
        bool, typer.Option("--allow-no-token", help="Listen beyond loopback even with no token.")
    ] = False,
) -> None:
    """Run the service. The database is migrated first, once it is up."""
    from sidecar.config.load import load_settings
    from sidecar.config.secrets import secrets_of

    settings = load_settings(
        config,
        listen=listen,
        grpc_listen=grpc_listen,
        database=database,
        kafka=kafka,
        roles=[item.value for item in role] if role else None,
        metrics_listen=metrics_listen,
        allow_no_token=allow_no_token or None,
    )
    start_logging(secrets_of(settings))
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())

    from sidecar.broker import security_options
    from sidecar.service import Service
    from sidecar.web.guard import exposed_address, refuse_exposure

    # Before the database is touched.
    refuse_exposure(settings)
    if settings.kafka:
        security_options(settings.kafka_security)
    if address := exposed_address(settings):
        log.warning("there is no token: whoever reaches %s has every right", address)

    with Service(settings, stop) as service:
        _collect_garbage_seldom()
        log.info("roles %s, database %s", ", ".join(settings.roles), service.context.database)
        urls = {"listening": service.url, "gRPC": service.grpc_url, "metrics": service.metrics_url}
        for name, url in urls.items():
            if url:
                log.info("%s on %s", name, url)
        service.wait()
        log.info("stopping")


def _collect_garbage_seldom() -> None:
    """A batch makes many objects and no cycles. Searching them took a tenth of ingest's time."""
    gc.freeze()
    gc.set_threshold(50_000)


def migrate(database: DatabaseOption = None, config: ConfigOption = None) -> None:
    """Bring the database to this release's schema."""
    from sidecar.config.load import load_settings
    from sidecar.store import schema
    from sidecar.store.database import Database

    target = Database(load_settings(config, database=database).database.get_secret_value())
    try:
        typer.echo(f"{target} is at schema {schema.migrate(target)}", err=True)
    finally:
        target.close()
