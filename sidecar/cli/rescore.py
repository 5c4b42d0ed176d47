"""`sidecar rescore`: score stored answers again after a change of settings."""

import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sidecar.cli.options import ConfigOption, DatabaseOption
from sidecar.cli.terminal import counted, tell
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.parsing.json_values import clean_text

if TYPE_CHECKING:
    from sidecar.config.settings import Settings
    from sidecar.review.rescoring import RescoreProgress

_SECONDS_BETWEEN_LINES = 10
_RESUME = "run the same command again to resume"
_NO_SETTINGS = (
    "no service of this release has started on this database, so its settings are not "
    "known: start it first, pass its --config, or pass --defaults"
)


def rescore(
    config: ConfigOption = None,
    database: DatabaseOption = None,
    service: Annotated[str | None, typer.Option(help="Only this service.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    since: Annotated[
        datetime | None, typer.Option(metavar="DATE", help="Only those received since, in UTC.")
    ] = None,
    batch: Annotated[int, typer.Option(min=1, max=1000, help="Answers in a transaction.")] = 200,
    restart: Annotated[
        bool, typer.Option("--restart", help="Do not resume a run that was cut off.")
    ] = False,
    defaults: Annotated[
        bool, typer.Option("--defaults", help="Use the defaults, not the service's settings.")
    ] = False,
) -> None:
    """Score stored answers again under the service's settings. No model is called."""
    from sidecar.answers.context import Context
    from sidecar.config.load import load_settings
    from sidecar.review import rescoring
    from sidecar.store.rescoring import Scope

    given = load_settings(config, database=database)
    context = Context(_settings_to_use(given, has_file=config is not None, defaults=defaults))
    names = (name and clean_text(name) for name in (service, model))
    scope = Scope(next(names), next(names), since and since.replace(tzinfo=UTC))
    with closing(context.database):
        try:
            done = rescoring.rescore(context, scope, batch, restart, _Reporter())
        except KeyboardInterrupt:
            tell(f"stopped; {_RESUME}")
            raise typer.Exit(1) from None
        except UnavailableError as error:
            raise UnavailableError(f"{error}; {_RESUME}") from None
    for line in _summary(done):
        tell(line)
    if done.failed:
        raise typer.Exit(1)


def _settings_to_use(given: "Settings", has_file: bool, defaults: bool) -> "Settings":
    from sidecar.config.scoring import scoring_settings, with_scoring_settings
    from sidecar.store import service_settings
    from sidecar.store.database import Database
    from sidecar.store.schema import require_current

    with closing(Database(given.database.get_secret_value())) as database:
        require_current(database)
        with database.read() as connection:
            stored = service_settings.load(connection)
    explicit = bool({"flag", "tools"} & given.model_fields_set)
    if stored is None:
        if not (has_file or explicit or defaults):
            raise SettingsError(_NO_SETTINGS)
        return given
    if explicit or defaults:
        stored_rest = {name: stored[name] for name in stored.keys() - {"flag", "tools"}}
        settings = with_scoring_settings(given, stored_rest)
    else:
        settings = with_scoring_settings(given, stored)
    if scoring_settings(settings) == stored:
        tell("using the service's settings")
    else:
        tell("these settings are not the service's, which goes on scoring new answers by its own")
    return settings


class _Reporter:
    def __init__(self) -> None:
        self._next_line: float | None = None

    def __call__(self, progress: "RescoreProgress") -> None:
        reached = f"{counted(progress.seen, 'answer')} scored, {progress.judged:,} judged"
        now = time.monotonic()
        if self._next_line is None or now >= self._next_line:
            if progress.seen:
                tell(reached if self._next_line else f"resuming after {reached}")
            self._next_line = now + _SECONDS_BETWEEN_LINES


def _summary(done: "RescoreProgress") -> Iterator[str]:
    yield (
        f"{counted(done.seen, 'answer')}: {done.rescored:,} with new scores, "
        f"{done.newly_flagged:,} newly flagged, {done.unflagged:,} no longer flagged"
    )
    if done.without_text:
        yield (
            f"{done.without_text:,} kept their scores, since their text is removed; "
            "the new thresholds were applied to those scores"
        )
    if done.failed:
        yield f"{done.failed:,} kept their scores, since scoring failed; see the errors above"
