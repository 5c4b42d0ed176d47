"""Runs an import on a terminal. Each function gives the number of inputs that were refused."""

import signal
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sidecar.answers.context import Context
from sidecar.cli.import_summary import show_import
from sidecar.cli.progress import FileProgress, ProgressBar
from sidecar.cli.terminal import tell
from sidecar.ingest.files import read_files
from sidecar.ingest.importing.from_api import ApiImport
from sidecar.ingest.importing.from_files import files_in, import_files
from sidecar.ingest.importing.storing import Importer, ImportOptions
from sidecar.platforms.langfuse import LangfuseApi
from sidecar.platforms.phoenix import PhoenixApi

_SECONDS_FOR_A_PAGE = 60
_WORTH_A_BAR = 100


class Following(NamedTuple):
    pause: timedelta
    metrics_listen: str | None


def run_file_import(
    context: Context, given: Sequence[Path], options: ImportOptions, write_back: bool
) -> int:
    paths, began = files_in(given), context.clock()
    with FileProgress(paths) as progress:
        importer = Importer(context, options, partial(_say, progress))
        items = read_files(paths, progress.read, context.settings.ingest.max_body_bytes)
        import_files(importer, paths, items, partial(_show, progress))
    show_import(context, importer.counts, began, write_back, from_api=False)
    return importer.counts.refused


def run_api_import(
    context: Context,
    source: str,
    since: datetime | None,
    options: ImportOptions,
    write_back: bool,
    following: Following | None,
) -> int:
    settings, began, stop = context.settings, context.clock(), threading.Event()
    api = (
        LangfuseApi(settings.langfuse, _SECONDS_FOR_A_PAGE)
        if source == "langfuse"
        else PhoenixApi(settings.phoenix, _SECONDS_FOR_A_PAGE)
    )
    with closing(api), ProgressBar() as progress:
        importer = Importer(context, options, partial(_say, progress))
        reading = ApiImport(importer, api, since, bool(following), stop)
        if reached := reading.resumed.time:
            tell(f"resuming from {reached:%Y-%m-%d %H:%M} UTC; what came before is stored")
        if not reading.resumed.following:
            reading.import_history(partial(_show, progress))
            progress.hide()
            show_import(context, importer.counts, began, write_back, from_api=True)
        if not following:
            return importer.counts.refused
        _follow(context, reading, following, stop)
    return 0


def _follow(
    context: Context, reading: ApiImport, following: Following, stop: threading.Event
) -> None:
    from sidecar.web.app import create_metrics_app
    from sidecar.web.server import HttpServer

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as cleanup:
        if following.metrics_listen:
            server = HttpServer(create_metrics_app(context, list), following.metrics_listen)
            cleanup.callback(server.stop)
            server.start()
        tell("following: new traces are live traffic; Ctrl-C stops")
        reading.follow(following.pause)


def _say(progress: ProgressBar, message: str) -> None:
    progress.hide()
    tell(message)


def _show(progress: ProgressBar, stage: str, done: int, total: int | None) -> None:
    progress(stage, done, total, brief=(total or done) < _WORTH_A_BAR)
