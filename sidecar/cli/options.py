"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings, as TOML.")
]
DatabaseOption = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="sqlite:///PATH or postgresql://...", show_default="./sidecar.db"
    ),
]
KafkaOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Brokers, separated by commas.")
]
