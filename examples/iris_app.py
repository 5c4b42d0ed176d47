"""Runs the example app against a running sidecar, and sends the true species as feedback.

    sidecar serve &
    python examples/iris_app.py --count 3

The app is in sidecar/demo/iris_app.py, and its spans in sidecar/demo/spans.py.
"""

import argparse
import os
import random

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from sidecar import sdk
from sidecar.demo.iris_app import IrisApp
from sidecar.demo.recording import MODEL
from sidecar.sampling.local import LocalModel


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks the example app about random irises.")
    parser.add_argument("--url", default=os.environ.get("SIDECAR_URL", sdk.DEFAULT_URL))
    parser.add_argument("--count", type=int, choices=range(1, 151), metavar="1..150", default=3)
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()

    token = os.environ.get("SIDECAR_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else None
    exporter = OTLPSpanExporter(f"{arguments.url.rstrip('/')}/v1/traces", headers=headers)
    app = IrisApp(LocalModel(arguments.model), exporter)
    for outcome in app.ask(random.sample(app.flowers, arguments.count)):
        print(f"{outcome.question}\n  {outcome.answer} (truth: {outcome.species})")
        sdk.send_feedback(
            outcome.correct,
            trace_id=outcome.trace_id,
            true_label=outcome.species,
            url=arguments.url,
        )
    app.close()


if __name__ == "__main__":
    main()
