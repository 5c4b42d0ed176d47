"""`sidecar doctor`: says what the traces or the set-up lack, and the fix."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import ConfigOption, DatabaseOption, KafkaOption

if TYPE_CHECKING:
    from sidecar.cli.checkup.results import CheckGroup
    from sidecar.config.settings import Settings

_NO_BACKEND = (
    "to resample, add to the settings file a [[backends]] table with "
    'kind = "openai", "anthropic" or "gemini" and api_key_env = "VARIABLE", with kind = "bedrock", '
    'or with kind = "transformers" and model = "NAME"'
)


def doctor(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="OTLP traces and logs, or records. Without any, the database's recent answers.",
            readable=False,
        ),
    ] = None,
    config: ConfigOption = None,
    database: DatabaseOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Say which signals work and what would add more; check what the sidecar needs."""
    from sidecar.cli.checkup.results import show
    from sidecar.config.load import load_settings

    failed = False
    for section in _sections(files or [], load_settings(config, database=database, kafka=kafka)):
        show(section)
        failed |= any(finding.state == "failed" for finding in section.findings)
    if failed:
        raise typer.Exit(1)


def _sections(files: list[Path], settings: "Settings") -> Iterator["CheckGroup"]:
    models: list[str] = []
    for section in _traffic_and_stores(files, settings):
        models += section.models
        yield section
    yield _backends(settings, models)


def _traffic_and_stores(files: list[Path], settings: "Settings") -> Iterator["CheckGroup"]:
    """With files, a database or Kafka is checked only if the settings name one."""
    if files:
        from sidecar.cli.checkup.trace_files import check_files

        yield from check_files(files, settings)
    if not files or "database" in settings.model_fields_set:
        from sidecar.cli.checkup.database import check_database

        yield from check_database(settings, with_answers=not files)
    if not files or settings.kafka:
        from sidecar.cli.checkup.kafka import check_kafka

        yield check_kafka(settings)


def _backends(settings: "Settings", traced: list[str]) -> "CheckGroup":
    from sidecar.cli.checkup.judge import check_judges
    from sidecar.cli.checkup.results import CheckGroup, CheckResult, State
    from sidecar.providers.checks import NOT_TRIED, check_backends, with_traced_models

    if not (settings.backends or settings.judge.backend):
        detail = "none is configured, so nothing is resampled; the free signals need none"
        return CheckGroup("Backends", [CheckResult("note", "backends", detail, (_NO_BACKEND,))])
    settings = with_traced_models(settings, traced)
    findings = []
    for check in check_backends(settings):
        state: State = "missing" if check.detail == NOT_TRIED else "ok" if check.ok else "failed"
        findings.append(CheckResult(state, check.name, check.detail))
    if all(each.state != "failed" for each in findings):
        findings += check_judges(settings)
    return CheckGroup("Backends", findings)
