"""`sidecar demo`: the whole product on example apps."""

import signal
import sys
from typing import Annotated

import typer


def demo(
    live: Annotated[
        int,
        typer.Option(min=0, max=150, help="How many answers a real model gives. 0 loads no model."),
    ] = 2,
    serve: Annotated[
        bool | None,
        typer.Option(help="Keep serving the pages at the end.", show_default="on a terminal"),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")] = "auto",
) -> None:
    """Score three example apps' answers, and show which to doubt."""
    from pydantic import ValidationError
    from rich.console import Console

    from sidecar.config.resample import ModelSettings
    from sidecar.demo.recording import MODEL
    from sidecar.demo.run import run_demo

    try:
        ModelSettings(kind="transformers", model=MODEL, device=device)
    except ValidationError:
        raise typer.BadParameter(
            "use auto, cpu, mps, cuda or cuda:N", param_hint="--device"
        ) from None
    # So that the temporary database is removed on SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    serving = sys.stdout.isatty() if serve is None else serve
    try:
        run_demo(Console(markup=False, highlight=False), live=live, serve=serving, device=device)
    except KeyboardInterrupt:
        if not serving:
            raise
