"""`sidecar erase`: removes traces, sessions, users and answers for good."""

import json
from typing import Annotated

import msgspec
import typer

from sidecar.cli.client import DEFAULT_URL, Client, UrlOption
from sidecar.cli.terminal import counted
from sidecar.domain.erasure import Erased


def erase(
    trace: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A trace id. May be repeated.")
    ] = None,
    session: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A session id. May be repeated.")
    ] = None,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A user id. May be repeated.")
    ] = None,
    answer: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="An answer id. May be repeated.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count what would be erased, and change nothing.")
    ] = False,
    url: UrlOption = DEFAULT_URL,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
) -> None:
    """Erase traces, sessions, users or answers for good."""
    given = {"trace_ids": trace, "session_ids": session, "user_ids": user, "answer_ids": answer}
    ids = {name: each for name, each in given.items() if each}
    if not ids:
        raise typer.BadParameter("name what to erase with --trace, --session, --user or --answer")
    reply = Client(url).post("/v1/erasures", {**ids, "dry_run": dry_run})
    typer.echo(json.dumps(reply) if as_json else _worded(msgspec.convert(reply, Erased)))


def _worded(erased: Erased) -> str:
    counts = {
        "answer": erased.answers,
        "label": erased.labels,
        "staged trace": erased.staged_traces,
        "dead letter": erased.dead_letters,
    }
    sentences = []
    if removed := ", ".join(counted(number, noun) for noun, number in counts.items() if number):
        sentences.append(f"{'Would erase' if erased.dry_run else 'Erased'} {removed}.")
    if erased.not_found:
        sentences.append(f"Nothing is stored under {', '.join(map(repr, erased.not_found))}.")
    if erased.dry_run:
        sentences.append("This was a dry run, and nothing was changed.")
    else:
        sentences.append("Whatever comes with these ids from now on is dropped.")
    return " ".join(sentences)
