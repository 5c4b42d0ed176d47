"""What a check found, and how it is printed."""

import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import Literal

import typer
from msgspec import Struct

from sidecar.cli.terminal import printable

# Only "failed" makes the command fail: a set-up may lack a score by choice.
State = Literal["ok", "partly", "missing", "suspect", "optional", "note", "failed"]

_COLOURS: dict[State, str] = {
    "ok": "green",
    "partly": "yellow",
    "missing": "yellow",
    "suspect": "yellow",
    "optional": "blue",
    "note": "blue",
    "failed": "red",
}
_STATE_WIDTH = 9
_NAME_WIDTH = 19


class CheckResult(Struct, frozen=True):
    state: State
    name: str
    detail: str
    fixes: tuple[str, ...] = ()


class CheckGroup(Struct, frozen=True):
    title: str
    findings: list[CheckResult]
    models: tuple[str, ...] = ()  # Those that its answers name, the commonest first.


def show(section: CheckGroup) -> None:
    typer.secho(printable(section.title), bold=True)
    for finding in section.findings:
        state = typer.style(finding.state.ljust(_STATE_WIDTH), fg=_COLOURS[finding.state])
        name = printable(finding.name, limit=200).ljust(_NAME_WIDTH)
        typer.echo(f"  {state}{name} {printable(finding.detail)}")
        for line in _wrapped(finding.fixes):
            typer.echo(line)
    typer.echo()


def _wrapped(fixes: Iterable[str]) -> list[str]:
    """Lines are broken only on a terminal, and never inside a setting's name."""
    indent = " " * (2 + _STATE_WIDTH)
    wrapper = textwrap.TextWrapper(
        width=max(shutil.get_terminal_size().columns, 60) if sys.stdout.isatty() else sys.maxsize,
        initial_indent=f"{indent}- ",
        subsequent_indent=f"{indent}  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line for fix in fixes for line in wrapper.wrap(printable(fix))]
