"""`sidecar report`: whether the scores predict correctness."""

import json
from typing import Annotated

import typer

from sidecar.cli.client import DEFAULT_URL, Client, UrlOption


def report(
    url: UrlOption = DEFAULT_URL,
    service: Annotated[str | None, typer.Option(help="Only this service.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    compare: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="MODEL MODEL", help="Put two models side by side."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Print whether the scores predict correctness."""
    import msgspec
    from rich.console import Console

    from sidecar.calibration.results import Report
    from sidecar.calibration.terminal import render
    from sidecar.domain.errors import SidecarError

    reply = Client(url).get("/v1/report", service=service, model=model, compare=compare)
    if as_json:
        typer.echo(json.dumps(reply))
        return
    try:
        found = msgspec.convert(reply, Report)
    except msgspec.ValidationError as error:
        raise SidecarError(f"{url} sent a report that this release cannot read: {error}") from None
    if not found.groups and (service or model):
        named = " and ".join(repr(name) for name in (service, model) if name)
        typer.echo(f"No answers of {named} since {found.since:%Y-%m-%d}.")
        return
    Console().print(render(found))
