"""`sidecar dead-letters`: list, replay or discard input that could not be used."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any
from urllib.parse import quote

import typer

from sidecar.cli.client import DEFAULT_URL, Client, UrlOption
from sidecar.cli.terminal import counted, printable, tell
from sidecar.domain.errors import InvalidInputError

_PAGE = 100
_PAGE_WITH_PAYLOADS = 10

IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default=False)]
AllOption = Annotated[bool, typer.Option("--all", help="Every dead letter, in place of ids.")]
TopicOption = Annotated[str | None, typer.Option(help="Only those from this topic.")]

dead_letters = typer.Typer(
    help="List, replay or discard input that could not be used.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@dead_letters.command("list")
def list_letters(
    topic: TopicOption = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 100,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print one JSON object a line, with its payload in base64."),
    ] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Show dead letters and their reasons, newest first."""
    letters, shown = _letters(Client(url), topic, payloads=as_json), 0
    for letter in islice(letters, limit):
        typer.echo(json.dumps(letter) if as_json else _describe(letter))
        shown += 1
    if next(letters, None):
        tell(f"there are more than these {shown:,}; raise --limit")
    elif not shown:
        tell("there are no dead letters")


@dead_letters.command()
def replay(
    ids: IdsArgument = None,
    everything: AllOption = False,
    topic: TopicOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Try dead letters again under the service's settings. Those that are stored go away."""
    _act(Client(url), "replay", "stored", ids, everything, topic)


@dead_letters.command()
def discard(
    ids: IdsArgument = None,
    everything: AllOption = False,
    topic: TopicOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Delete dead letters for good."""
    _act(Client(url), "discard", "discarded", ids, everything, topic)


def _act(
    client: Client, verb: str, done: str, ids: list[str] | None, everything: bool, topic: str | None
) -> None:
    if bool(ids) == everything or (ids and topic):
        raise typer.BadParameter("give either ids, or --all with or without --topic")
    if not ids:
        # Oldest first, as they came.
        ids = [letter["id"] for letter in _letters(client, topic, payloads=False)][::-1]
    left = 0
    for letter_id in ids:
        try:
            result = client.post(f"/v1/dead-letters/{quote(letter_id, safe='')}/{verb}", None)
        except InvalidInputError as error:
            if "no dead letter" not in str(error):
                raise
            result = {"reason": "there is no such dead letter"}
        if result.get("status") != done:
            tell(f"{letter_id}: {result['reason']}")
            left += 1
    tell(f"{len(ids) - left:,} of {counted(len(ids), 'dead letter')} {done}")
    if left:
        raise typer.Exit(1)


def _letters(client: Client, topic: str | None, payloads: bool) -> Iterator[dict[str, Any]]:
    size, cursor = _PAGE_WITH_PAYLOADS if payloads else _PAGE, None
    while page := client.get(
        "/v1/dead-letters", topic=topic, payloads=payloads, limit=size, cursor=cursor
    ):
        yield from page
        cursor = page[-1]["cursor"]


def _describe(letter: dict[str, Any]) -> str:
    place = "{topic}[{partition}] at {offset}".format(**letter) if letter["topic"] else "a trace"
    heading = f"{letter['id']}  {letter['received_at'][:19]}Z  {printable(place)}"
    return f"{heading}, {counted(letter['size'], 'byte')}\n    {printable(letter['reason'])}"
