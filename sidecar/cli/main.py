"""The list of commands, and how their errors end the process."""

import sys

import typer

from sidecar.cli.compare import compare
from sidecar.cli.dead_letters import dead_letters
from sidecar.cli.demo import demo
from sidecar.cli.doctor import doctor
from sidecar.cli.erase import erase
from sidecar.cli.evaluate import evaluate
from sidecar.cli.feedback import feedback
from sidecar.cli.importing import import_traces
from sidecar.cli.report import report
from sidecar.cli.rescore import rescore
from sidecar.cli.score import score
from sidecar.cli.serve import migrate, serve
from sidecar.domain.errors import SidecarError

app = typer.Typer(
    help="Scores the answers of a tool-using LLM app, and says which to doubt.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (serve, score, feedback, report, doctor, demo, evaluate, erase, migrate, rescore):
    app.command()(command)
app.command()(compare)
app.command("import")(import_traces)
app.add_typer(dead_letters, name="dead-letters")


def main() -> None:
    try:
        app(prog_name="sidecar")
    except SidecarError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
