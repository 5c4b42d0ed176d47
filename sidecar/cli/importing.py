"""`sidecar import`: stores past traces, and shows the worst answers among them."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from sidecar.cli.options import ConfigOption, DatabaseOption
from sidecar.domain.errors import SidecarError, UnavailableError
from sidecar.parsing.json_values import clean_text

_RESUME = "run the same command again to resume"


class Platform(StrEnum):
    LANGFUSE = "langfuse"
    PHOENIX = "phoenix"


def _names(help_text: str) -> Any:
    return typer.Option(metavar="NAME", help=help_text)


def import_traces(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="OTLP, records, or exports of Langfuse or Phoenix; folders too.",
            readable=False,
        ),
    ] = None,
    source: Annotated[
        Platform | None, typer.Option("--from", help="Read this platform's API.")
    ] = None,
    from_url: Annotated[str | None, typer.Option(metavar="URL", help="Where it is.")] = None,
    project: Annotated[str | None, _names("The project in Phoenix.")] = None,
    since: Annotated[
        datetime | None,
        typer.Option(metavar="DATE", help="Where --from begins, in UTC.", show_default="30 days"),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Then keep reading new traces, as live traffic.")
    ] = False,
    every: Annotated[int, typer.Option(min=1, help="Seconds between reads of --follow.")] = 30,
    metrics_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A port for the metrics of --follow.")
    ] = None,
    service: Annotated[str | None, _names("The service of input that names none.")] = None,
    label: Annotated[list[str] | None, _names("A score that says if an answer was right.")] = None,
    signal: Annotated[list[str] | None, _names("A score to take as a signal.")] = None,
    write_back: Annotated[
        bool, typer.Option("--write-back", help="Write back the scores of past answers too.")
    ] = False,
    config: ConfigOption = None,
    database: DatabaseOption = None,
) -> None:
    """Store past traces under their own times. Nobody is notified, and no model is called."""
    if bool(files) == bool(source):
        raise typer.BadParameter("name files, or pass --from langfuse or --from phoenix")
    if files and (from_url or project or since or follow):
        raise typer.BadParameter("--from-url, --project, --since and --follow need --from")
    if (metrics_listen and not follow) or (project and source != Platform.PHOENIX):
        raise typer.BadParameter("--metrics-listen needs --follow, and --project needs Phoenix")
    if since and since.replace(tzinfo=UTC) > datetime.now(UTC):
        raise typer.BadParameter("--since is in the future")

    from sidecar.cli.import_run import Following, run_api_import, run_file_import
    from sidecar.cli.import_setup import open_context, settings_for
    from sidecar.ingest.importing.storing import ImportOptions
    from sidecar.platforms.client import PlatformError

    flags = {"database": database, "metrics_listen": metrics_listen}
    settings = settings_for(config, source, from_url, project, **flags)
    # Phoenix keeps no `service.name`.
    service = service or (settings.phoenix.project if source == Platform.PHOENIX else "")
    options = ImportOptions(
        clean_text(service)[:200] or None, tuple(label or ()), tuple(signal or ())
    )
    context = open_context(settings, write_back)
    try:
        if source:
            following = Following(timedelta(seconds=every), metrics_listen) if follow else None
            start = since and since.replace(tzinfo=UTC)
            refused = run_api_import(context, source, start, options, write_back, following)
        else:
            refused = run_file_import(context, files or (), options, write_back)
    except KeyboardInterrupt:
        raise SidecarError(f"stopped; {_RESUME}") from None
    except UnavailableError as error:
        if isinstance(error, PlatformError) and not error.may_pass:
            detail = f": {error.detail!r:.300}" if error.is_about_the_content else ""
            raise SidecarError(f"{error}{detail}") from None
        raise SidecarError(f"{error}; {_RESUME}") from None
    finally:
        context.database.close()
    if refused:
        raise typer.Exit(1)
