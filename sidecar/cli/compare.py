"""`sidecar compare`: whether a release is worse than another, for people and for a deploy gate."""

import json
from typing import Annotated

import typer

from sidecar.cli.client import DEFAULT_URL, Client, UrlOption

# Errors end with 1 and wrong options with 2, so that a pipeline can tell a verdict from those.
GATE_CLOSED = 3


def compare(
    url: UrlOption = DEFAULT_URL,
    service: Annotated[str | None, typer.Option(help="Needed when there are several.")] = None,
    by: Annotated[str, typer.Option(help="The key of a tag, model or time.")] = "release",
    a: Annotated[
        str | None,
        typer.Option("--a", "-a", help="What to compare with.", show_default="the one before"),
    ] = None,
    b: Annotated[
        str | None,
        typer.Option("--b", "-b", help="What to judge; by time, START/END.", show_default="newest"),
    ] = None,
    since: Annotated[str | None, typer.Option(help="Leave out earlier answers.")] = None,
    until: Annotated[str | None, typer.Option(help="Leave out later answers.")] = None,
    fail_on_worse: Annotated[
        bool, typer.Option("--fail-on-worse", help="End with status 3 if b is worse.")
    ] = False,
    max_rise: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=100,
            metavar="POINTS",
            help="End with status 3 unless b is shown to be at most this much worse.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Say whether a release, prompt, model or period is worse than another."""
    import msgspec
    from rich.console import Console

    from sidecar.calibration.comparison.results import ServiceComparison
    from sidecar.calibration.comparison.terminal import render
    from sidecar.domain.errors import InvalidInputError, SidecarError

    asked = {"service": service, "by": by, "a": a, "b": b, "since": since, "until": until}
    # A pipeline's unset variable must not quietly judge some other release.
    if blank := [name for name, value in asked.items() if value == ""]:
        raise InvalidInputError(f"--{blank[0]} is blank: give a value, or leave the option out")
    reply = Client(url).get("/v1/compare", **asked)
    try:
        found = msgspec.convert(reply, ServiceComparison)
    except msgspec.ValidationError as error:
        raise SidecarError(f"{url} sent a reply that this release cannot read: {error}") from None
    if as_json:
        typer.echo(json.dumps(reply))
    else:
        Console().print(render(found))
    if fail_on_worse and found.verdict == "worse":
        raise typer.Exit(GATE_CLOSED)
    high = found.difference.high
    if max_rise is not None and (high is None or 100 * high > max_rise):
        typer.echo(f"A rise of more than {max_rise:g} points is not ruled out.", err=True)
        raise typer.Exit(GATE_CLOSED)
