"""The demo: a sidecar, two scripted apps, then the Iris app's recorded and live answers."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import msgspec
from rich.console import Console

from sidecar.answers.context import Context
from sidecar.calibration.results import Report
from sidecar.calibration.terminal import render
from sidecar.demo.display import most_doubtful
from sidecar.demo.recording import (
    MODEL,
    SERVICE,
    Recorded,
    demo_settings,
    read_recording,
    replay,
    send_labels,
)
from sidecar.demo.scripted.showing import show_scripted
from sidecar.domain.answer import Answer
from sidecar.domain.errors import SettingsError
from sidecar.evidence.jobs import complete
from sidecar.loop import Loop
from sidecar.providers.backends import require_torch
from sidecar.review.calibrator import Calibrator
from sidecar.service import Service
from sidecar.store import answers, jobs

_PORT = 4318
_LEFT_TO_REVIEW = 20
_PARAPHRASES = 8


def run_demo(console: Console, *, live: int, serve: bool, device: str = "auto") -> None:
    """With `serve`, it returns only when interrupted."""
    with _sidecar(device) as (service, client), ExitStack() as cleanup:
        context = service.context
        console.print(f"The sidecar is running at {service.url}, on a temporary SQLite file.")
        show_scripted(console, client)
        _show_recorded(console, context, client, _LEFT_TO_REVIEW if serve else 0)
        try:
            if live:
                require_torch("the live part")
        except SettingsError as error:
            console.print(f"Skipped the live answers: {error}")
            live = 0
        if live:
            # Imported here, so that the first results do not wait for torch.
            from sidecar.demo.live import show_live

            cleanup.enter_context(show_live(console, context, client, live, device))
        if serve:
            console.print(f"\nReview the answers at {service.url}/ and stop with Ctrl-C.")
            threading.Event().wait()


@contextmanager
def _sidecar(device: str) -> Iterator[tuple[Service, httpx.Client]]:
    """It has no resampling worker, so jobs wait for recorded evidence or for the live model."""
    with TemporaryDirectory(prefix="sidecar-demo-") as folder, ExitStack() as cleanup:
        settings = demo_settings(
            MODEL,
            device,
            _PARAPHRASES,
            listen=f"127.0.0.1:{_PORT if _is_free(_PORT) else 0}",
            database=f"sqlite:///{Path(folder, 'sidecar.db')}",
            roles=("ingest", "api"),
        )
        service = cleanup.enter_context(Service(settings))
        stop = threading.Event()
        calibrator = Loop("calibrator", Calibrator(service.context).step, stop)
        calibrator.start()
        cleanup.callback(calibrator.join)
        cleanup.callback(stop.set)
        with httpx.Client(base_url=service.url, timeout=120, trust_env=False) as client:
            yield service, client


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def _show_recorded(console: Console, context: Context, client: httpx.Client, left: int) -> None:
    recording = read_recording()
    console.print(
        "\nNext, an app with logprobs and a classifier, for the papers' scores. "
        f"Replaying {len(recording)} recorded answers, with their recorded samples: "
        f"in that app, {MODEL} calls a classifier to name an iris."
    )
    replay(client, recording)
    give_recorded_evidence(context, recording)
    labelled = recording[: len(recording) - left]
    send_labels(client, [recorded.outcome for recorded in labelled])
    console.print(f"Sent the true labels of {len(labelled)} of them as feedback.\n")

    listed = client.get("/v1/answers", params={"service": SERVICE, "limit": 1000})
    shown = msgspec.convert(listed.raise_for_status().json()["answers"], list[Answer])
    console.print(most_doubtful(shown))
    report = client.get("/v1/report", params={"service": SERVICE}).raise_for_status().json()
    console.print("\nHow well the scores predict errors", style="bold")
    console.print(render(msgspec.convert(report, Report)))


def give_recorded_evidence(context: Context, recording: Sequence[Recorded]) -> None:
    """Finish the queued jobs as a worker would, with what the resampler found when recording."""
    evidence = {recorded.outcome.trace_id: recorded.evidence for recorded in recording}
    with context.transaction() as tx:
        until = tx.now + tx.settings.resample.lease
        while leases := jobs.claim(tx.connection, len(recording), tx.now, until):
            for lease in leases:
                scored = answers.get(tx.connection, lease.job.answer_id)
                if scored and scored.turn.trace_id in evidence:
                    complete(tx, lease, evidence[scored.turn.trace_id])
