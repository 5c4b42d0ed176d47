"""`sidecar score`: scores files with no server or database."""

import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli.options import ConfigOption
from sidecar.cli.terminal import counted, tell


def score(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="OTLP traces and logs, or records; - is standard input.",
            readable=False,
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one answer a line.")] = False,
    config: ConfigOption = None,
) -> None:
    """Score files, with no server or database. All files form one stream."""
    import msgspec

    from sidecar.answers.presenting import present
    from sidecar.answers.previewing import StreamHistory
    from sidecar.answers.scoring import Scorer
    from sidecar.cli.progress import FileProgress
    from sidecar.cli.score_table import ScoreTable
    from sidecar.config.load import load_settings
    from sidecar.ingest.files import RefusedInput, gather, read_files

    settings = load_settings(config)
    scorer, now = Scorer(settings), datetime.now(UTC)
    history = StreamHistory(settings.history)
    table = None if as_json else ScoreTable()
    shares_the_terminal = sys.stdout.isatty()
    flags: Counter[bool | None] = Counter()
    refused = 0
    with FileProgress(files) as progress:
        pieces = read_files(files, progress.read, settings.ingest.max_body_bytes)
        for found in gather(pieces, progress.assembling, settings.privacy):
            if shares_the_terminal or isinstance(found, RefusedInput):
                progress.hide()
            if isinstance(found, RefusedInput):
                tell(str(found))
                refused += 1
                continue
            answer = present(scorer.judged(history.measure(scorer.draft(*found, now))))
            flags[answer.flagged] += 1
            if table:
                table.add(answer)
            else:
                sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.flush()
    if table:
        table.close()
    if table or refused or not flags:
        tell(_summary(flags, refused))
    if refused:
        raise typer.Exit(1)


def _summary(flags: Counter[bool | None], refused: int) -> str:
    parts = [f"{counted(flags.total(), 'answer')}, {flags[True]:,} flagged"]
    if flags[None]:
        parts.append(f"{flags[None]:,} with nothing measured that could show doubt")
    if refused:
        parts.append(f"{counted(refused, 'input')} refused")
    elif not flags:
        return "No answers found. `sidecar doctor FILE...` says what traces lack."
    return ", ".join(parts) + "."
