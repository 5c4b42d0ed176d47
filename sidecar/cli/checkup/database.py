"""Checks the database, and looks at its recent answers. It never creates or migrates one."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection, exc

from sidecar.cli.checkup.coverage import Coverage, unanswered
from sidecar.cli.checkup.results import CheckGroup, CheckResult
from sidecar.cli.terminal import counted
from sidecar.config.settings import Settings
from sidecar.domain.errors import SidecarError
from sidecar.review.tracing_problems import unanswered_services
from sidecar.store import answers, dead_letters
from sidecar.store.database import Database
from sidecar.store.schema import current_version, known_versions

RECENT_ANSWERS = 500

_SERVICES_SHOWN = 10
_LETTERS_SHOWN = 3
_LETTERS_RECENT = timedelta(days=1)
_UNREACHABLE = "check `database` in the settings, SIDECAR_DATABASE or --database"
_MIGRATE = "`sidecar serve` or `sidecar migrate` sets it up"
_SEND_TRACES = (
    "point the app or the Collector at the sidecar: "
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://{}/v1/traces with "
    "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf"
)


def check_database(settings: Settings, *, with_answers: bool) -> list[CheckGroup]:
    findings: list[CheckResult] = []
    coverage = Coverage(settings)
    try:
        with closing(Database(settings.database.get_secret_value())) as database:
            if absent := _absent_file(database):
                return [CheckGroup("Database", [absent])]
            with database.read() as connection:
                findings += [_server(database, connection), _schema(connection)]
                if with_answers and findings[-1].state == "ok":
                    findings += [*_recent(connection, coverage, settings), *_refused(connection)]
    except SidecarError as error:
        findings.append(CheckResult("failed", "connection", str(error), (_UNREACHABLE,)))
    except exc.DatabaseError as error:
        findings.append(CheckResult("failed", "connection", str(error.orig), (_UNREACHABLE,)))
    return [CheckGroup("Database", findings), *coverage.sections()]


def _absent_file(database: Database) -> CheckResult | None:
    """Connecting to SQLite would create the file."""
    if not database.is_sqlite:
        return None
    path = Path(database.url.database or "")
    if not path.parent.is_dir():
        return CheckResult("failed", "file", f"there is no folder {path.parent}", (_UNREACHABLE,))
    if path.exists() and path.stat().st_size:
        return None
    return CheckResult("missing", "file", f"{path} is not a database yet", (_MIGRATE,))


def _server(database: Database, connection: Connection) -> CheckResult:
    product = "SQLite" if database.is_sqlite else "PostgreSQL"
    version = ".".join(map(str, connection.dialect.server_version_info or ()))
    return CheckResult("ok", "connection", f"{product} {version} at {database}")


def _schema(connection: Connection) -> CheckResult:
    version, known = current_version(connection), known_versions()
    if version == known[0]:
        return CheckResult("ok", "schema", f"{version}, the latest")
    if version is None:
        return CheckResult("missing", "schema", "none yet", (_MIGRATE,))
    if version in known:
        return CheckResult("missing", "schema", f"{version}, behind {known[0]}", (_MIGRATE,))
    return CheckResult(
        "failed", "schema", f"{version}, from a newer release", ("upgrade the sidecar",)
    )


def _recent(connection: Connection, coverage: Coverage, settings: Settings) -> list[CheckResult]:
    silent = unanswered_services(connection, datetime.now(UTC))
    problems = list(map(unanswered, silent[:_SERVICES_SHOWN]))
    listed = answers.newest(connection, [], RECENT_ANSWERS)
    if not listed:
        fixes = () if problems else (_SEND_TRACES.format(settings.listen),)
        return [CheckResult("missing", "answers", "none yet", fixes), *problems]
    for item in listed:
        # A list leaves out the requests, which say whether tools were offered.
        coverage.add(answers.get(connection, item.id) or item)
    newest = f"{listed[0].time:%Y-%m-%d %H:%M:%S} UTC"
    detail = f"looked at {counted(len(listed), 'answer')}, up to {newest}"
    return [CheckResult("ok", "answers", detail), *problems]


def _refused(connection: Connection) -> list[CheckResult]:
    since = datetime.now(UTC) - _LETTERS_RECENT
    letters = dead_letters.newest(connection, _LETTERS_SHOWN)
    reasons = tuple(dict.fromkeys(each.reason for each in letters if each.received_at > since))
    detail = "input was refused in the last day"
    return [CheckResult("note", "dead letters", detail, reasons)] if reasons else []
