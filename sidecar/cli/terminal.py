"""Puts users' text on a terminal as text."""

import re

import typer

# Control characters, and the marks that reverse the direction of what follows.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, limit: int = 2000) -> str:
    """One line of at most `limit` characters that cannot move the cursor or set a colour."""
    line = _UNSAFE.sub("\ufffd", " ".join(text[: 10 * limit].split()))
    return line if len(line) <= limit else line[: limit - 1] + "\u2026"


def tell(message: str) -> None:
    typer.echo(printable(message), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
