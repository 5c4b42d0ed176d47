"""The demo's live part: the example app and the resampling worker, on one real model."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import httpx
import msgspec
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

from sidecar.answers.context import Context
from sidecar.demo.display import answer_table
from sidecar.demo.iris_app import IrisApp
from sidecar.demo.recording import MODEL, RecordedAnswer, send_labels
from sidecar.domain.answer import Answer
from sidecar.domain.errors import SidecarError
from sidecar.evidence.worker import ResampleWorker
from sidecar.loop import Loop
from sidecar.providers.model import Model

_POLL_SECONDS = 0.5


@contextmanager
def show_live(
    console: Console, context: Context, client: httpx.Client, count: int, device: str
) -> Iterator[None]:
    """Runs and prints the live answers. The worker stays, for the pages' requests."""
    resample = context.settings.resample
    console.print(
        f"Now {count} live, with {resample.samples} samples and up to {resample.paraphrases} "
        "paraphrases each. The first run downloads about 1 GB of models."
    )
    stop, worker = threading.Event(), None
    try:
        with _progress(count + 2) as begin:
            begin("Loading the model")
            from sidecar.providers.local import LocalModel

            model = LocalModel(MODEL, device, stop)
            begin("The app is answering")
            outcomes = _ask(model, client, count)
            step = ResampleWorker(context, stop, loaded={MODEL: model}).step
            worker = Loop("resampler", step, stop)
            worker.start()
            _await_resampling(client, outcomes, begin)
        send_labels(client, outcomes)
        _show(console, [_answer(client, outcome) for outcome in outcomes])
        yield
    finally:
        stop.set()
        if worker:
            worker.join()


def _ask(model: Model, client: httpx.Client, count: int) -> list[RecordedAnswer]:
    exporter = OTLPSpanExporter(str(client.base_url.join("/v1/traces")))
    with closing(IrisApp(model, exporter)) as app:
        return app.ask(random.sample(app.flowers, count))


def _await_resampling(
    client: httpx.Client, outcomes: list[RecordedAnswer], begin: Callable[[str], None]
) -> None:
    """It ends, because an answer settles at its job's deadline at the latest."""
    for done in range(len(outcomes)):
        begin(f"Resampling answer {done + 1} of {len(outcomes)}")
        while sum(_answer(client, each).status != "resampling" for each in outcomes) <= done:
            time.sleep(_POLL_SECONDS)


def _answer(client: httpx.Client, outcome: RecordedAnswer) -> Answer:
    reply = client.get("/v1/answers", params={"trace_id": outcome.trace_id}).raise_for_status()
    if not (found := reply.json()["answers"]):
        raise SidecarError(
            "the app's trace did not reach the sidecar; "
            "unset the OTEL_ variables, and add 127.0.0.1 to NO_PROXY"
        )
    return msgspec.convert(found[0], Answer)


def _show(console: Console, answers: list[Answer]) -> None:
    console.print()
    console.print(answer_table("Live answers", answers))
    reasons = {
        f"No {name}: {answer.unavailable[name]}."
        for answer in answers
        for name in ("sta_s", "ensemble_certainty")
        if name in answer.unavailable
    }
    for reason in sorted(reasons):
        console.print(reason)


@contextmanager
def _progress(steps: int) -> Iterator[Callable[[str], None]]:
    """Gives a function that begins the next step: on a bar, or as a line where there is none."""
    columns = SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn()
    errors = Console(stderr=True)
    with Progress(*columns, console=errors, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=steps, completed=-1)

        def begin(description: str) -> None:
            bar.update(task, description=description, advance=1)
            if not errors.is_terminal:
                errors.print(f"{description}...")

        yield begin
