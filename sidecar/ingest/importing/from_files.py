"""Imports files. A run that was cut off reads them again, and skips what it has stored."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from sidecar.domain.ids import digest
from sidecar.ingest.files import FileItem, RefusedInput
from sidecar.ingest.importing.ordering import OrderedInput
from sidecar.ingest.importing.storing import Importer
from sidecar.store import imports
from sidecar.store.imports import ImportPlace

# Is told the stage, how much of it is done, and how much there is.
ShowProgress = Callable[[str, int, int | None], None]


def files_in(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the files in it and below it, less the hidden ones."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += files_in(sorted(path.glob("[!.]*")))
        else:
            found.append(path)
    return found


def import_files(
    importer: Importer,
    paths: Sequence[Path],
    items: Iterable[FileItem | RefusedInput],
    show: ShowProgress,
) -> None:
    """`items` are what `paths` hold."""
    database, key = importer.context.database, _key(importer, paths)
    with database.read() as connection:
        stored = imports.place(connection, key).runs if key else 0
    with closing(OrderedInput()) as waiting:
        for item in items:
            waiting.add(importer.prepared(item))
        done, total = 0, len(waiting)
        if stored:
            importer.tell(f"resuming after {stored:,} of {total:,} traces and records")
        for count, batch in waiting.take():
            done += count
            if count and done <= stored:
                importer.count(batch)
                continue
            importer.store(batch)
            show("Scoring traces and records", done, total)
            if key:
                with database.transaction() as connection:
                    imports.save(connection, key, ImportPlace(runs=done) if count else None)


def _key(importer: Importer, paths: Sequence[Path]) -> str | None:
    """None for a pipe, which may hold something else the next time."""
    if not all(path.is_file() for path in paths):
        return None
    states = [(bytes(path.resolve()), path.stat().st_size, path.stat().st_mtime) for path in paths]
    return digest(states, importer.options)
