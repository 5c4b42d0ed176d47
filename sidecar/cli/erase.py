"""`sidecar erase`: removes traces, sessions and answers for good."""

import json
from typing import Annotated

import typer

from sidecar.cli.client import DEFAULT_URL, Client, UrlOption
from sidecar.cli.terminal import counted


def erase(
    trace: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A trace id. May be repeated.")
    ] = None,
    session: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A session id. May be repeated.")
    ] = None,
    answer: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="An answer id. May be repeated.")
    ] = None,
    url: UrlOption = DEFAULT_URL,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
) -> None:
    """Erase traces, sessions or answers for good."""
    if not (trace or session or answer):
        raise typer.BadParameter("name what to erase with --trace, --session or --answer")
    request = {"trace_ids": trace or [], "session_ids": session or [], "answer_ids": answer or []}
    removed = Client(url).post("/v1/erasures", request)
    if as_json:
        typer.echo(json.dumps(removed))
        return
    counts = [counted(n, name.replace("_", " ")[:-1]) for name, n in removed.items() if n]
    outcome = f"Erased {', '.join(counts)}" if counts else "Nothing is stored under these ids"
    typer.echo(f"{outcome}. Whatever comes with them from now on is dropped.")
