"""Runs the example app against a running sidecar, and sends the true species as feedback.

    sidecar serve &
    python examples/iris_app.py --count 3

Traces go where OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_TRACES_ENDPOINT says, if set.
The app is in sidecar/demo/iris_app.py, and its spans in sidecar/demo/spans.py.
"""

import argparse
import os
import random
import sys
import time
from contextlib import closing

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from sidecar import sdk
from sidecar.demo.iris_app import IrisApp
from sidecar.demo.recorded_model import RecordedModel
from sidecar.demo.recording import MODEL
from sidecar.domain.errors import SidecarError
from sidecar.providers.backends import require_torch
from sidecar.providers.model import Model


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks the example app about random irises.")
    parser.add_argument("--url", default=os.environ.get("SIDECAR_URL", sdk.DEFAULT_URL))
    parser.add_argument("--count", type=int, choices=range(1, 151), metavar="1..150", default=3)
    parser.add_argument("--pause", type=int, default=0, help="seconds between questions")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default=MODEL)
    source.add_argument(
        "--recorded", action="store_true", help="use the model's recorded replies; needs no torch"
    )
    arguments = parser.parse_args()

    model = RecordedModel() if arguments.recorded else load(arguments.model)
    with closing(IrisApp(model, exporter(arguments.url))) as app:
        for flower in random.sample(app.flowers, arguments.count):
            [outcome] = app.ask([flower])
            print(f"{outcome.question}\n  {outcome.answer} (truth: {outcome.species})")
            sdk.send_feedback(
                outcome.correct,
                trace_id=outcome.trace_id,
                true_label=outcome.species,
                url=arguments.url,
                timeout=10,
            )
            time.sleep(max(arguments.pause, 0))


def load(name: str) -> Model:
    require_torch("without --recorded, the app")
    from sidecar.providers.local import LocalModel

    return LocalModel(name)


def exporter(sidecar_url: str) -> OTLPSpanExporter:
    if any(
        map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
    ):
        return OTLPSpanExporter()
    token = os.environ.get("SIDECAR_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else None
    return OTLPSpanExporter(f"{sidecar_url.rstrip('/')}/v1/traces", headers=headers)


if __name__ == "__main__":
    try:
        main()
    except SidecarError as error:
        sys.exit(f"error: {error}")
