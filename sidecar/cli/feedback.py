"""`sidecar feedback`: sends one label, or a file of them."""

import sys
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from sidecar.cli.client import DEFAULT_URL, Client, UrlOption
from sidecar.cli.terminal import counted, printable, tell
from sidecar.domain.errors import InvalidInputError, SidecarError
from sidecar.domain.record import MAX_BATCH
from sidecar.parsing.json_values import clean
from sidecar.parsing.records import read_feedback
from sidecar.review.label_files.csv_rows import FileRow, read_sheet, read_verdict, text_of
from sidecar.review.label_files.json_rows import is_json, read_json
from sidecar.review.label_files.rows import LabelRow, RowResult

_ROUTE = "/v1/feedback"
_ROWS_ROUTE = "/v1/feedback/rows"
_LINES_NAMED = 20
_PENDING = "no such answer yet; the label waits for it"


def feedback(
    identifier: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="An answer id, a response id or a trace id."),
    ] = None,
    verdict: Annotated[str | None, typer.Argument(metavar="[correct|incorrect]")] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", help="Labels as CSV, JSON Lines or JSON; - is standard input.", readable=False
        ),
    ] = None,
    reviewer: Annotated[
        str | None, typer.Option(help="The reviewer's name, for rows that give none.")
    ] = None,
    comment: Annotated[str | None, typer.Option(help="A comment, for rows that have none.")] = None,
    true_label: Annotated[str | None, typer.Option(help="The right class, with ID.")] = None,
    step: Annotated[
        int | None, typer.Option(min=0, help="The step at which it went wrong, with ID.")
    ] = None,
    turns_ago: Annotated[
        int | None, typer.Option(min=0, help="How many turns before the answer that step is.")
    ] = None,
    category: Annotated[str | None, typer.Option(help="The kind of mistake, with ID.")] = None,
    session: Annotated[
        bool, typer.Option("--session", help="ID is a session id: judge that whole conversation.")
    ] = False,
    service: Annotated[
        str | None, typer.Option(help="With --session, if several services have that id.")
    ] = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Say whether answers, or whole conversations, were right."""
    of_one = {"step": step, "turns_ago": turns_ago, "category": category, "service": service}
    of_one = {name: value for name, value in of_one.items() if value is not None}
    given = {"reviewer": reviewer, "comment": comment, "true_label": true_label}
    details = clean({name: value for name, value in given.items() if value})
    if file and not (identifier or verdict or true_label or of_one or session):
        succeeded = _send_file(Client(url), file, details)
    elif identifier and verdict and not file:
        correct = read_verdict(verdict)
        if correct is None:
            raise typer.BadParameter(f"write correct or incorrect, not {verdict!r}")
        kind = "session_id" if session else "id"
        label = clean({kind: identifier.strip(), "correct": correct, **of_one})
        succeeded = _send_one(Client(url), label | details)
    else:
        raise typer.BadParameter("give either ID and correct or incorrect, or --file")
    if not succeeded:
        raise typer.Exit(1)


def _send_one(client: Client, label: dict[str, Any]) -> bool:
    [result] = _post(client, _ROUTE, [msgspec.to_builtins(read_feedback(label))])
    if result.status == "rejected":
        tell(f"rejected: {_why(result)}")
        return False
    outcome = _PENDING if result.status == "pending" else f"answer {result.answer_id}"
    if result.turns:
        outcome = f"a conversation of {counted(result.turns, 'turn')}"
    typer.echo(printable(f"{result.status}: {outcome}"))
    return True


def _send_file(client: Client, file: Path, details: dict[str, Any]) -> bool:
    rows = _read(file)
    unusable = [row for row in rows if row.problem]
    for row in unusable:
        tell(f"{file}, line {row.line}: {row.problem}")
    blank = [row for row in rows if not (row.feedback or row.other or row.problem)]
    _name_lines(file, blank, "no label")
    labelled = [row for row in rows if row.feedback or row.other]
    if not (labelled or unusable):
        raise InvalidInputError(f"{file} holds no labels")
    outcomes = list(zip(labelled, _send_rows(client, labelled, details), strict=True))
    for row, result in outcomes:
        if result.reason:
            tell(f"{file}, line {row.line}: {_why(result)}")
    _name_lines(file, [row for row, result in outcomes if result.status == "pending"], _PENDING)
    counts: Counter[str] = Counter(result.status for _, result in outcomes)
    counts["rejected"] += len(unusable)
    always = ("applied", "pending", "rejected")
    shown = [*always, *sorted(counts.keys() - always)]
    typer.echo(", ".join(f"{counts[status]} {status}" for status in shown))
    return not counts["rejected"]


def _read(file: Path) -> list[FileRow]:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        text = text_of(data)
        return list(read_json(text) if is_json(text) else read_sheet(data))
    except OSError as error:
        raise InvalidInputError(f"cannot read {file}: {error.strerror}") from None
    except InvalidInputError as error:
        raise InvalidInputError(f"{file}: {error}") from None


def _send_rows(client: Client, rows: list[FileRow], details: dict[str, Any]) -> list[RowResult]:
    results: list[RowResult] = []
    for route, group in groupby(rows, key=lambda row: _ROUTE if row.other else _ROWS_ROUTE):
        alike = list(group)
        for start in range(0, len(alike), MAX_BATCH):
            batch = alike[start : start + MAX_BATCH]
            try:
                results += _post(client, route, [_body(row, details) for row in batch])
            except SidecarError as error:
                if not results:
                    raise
                raise SidecarError(
                    f"{error}. The {counted(len(results), 'label')} before line {batch[0].line} "
                    "went through; sending the file again is safe"
                ) from None
    return results


def _body(row: FileRow, details: dict[str, Any]) -> Any:
    if row.feedback is None:
        return row.other
    body = msgspec.to_builtins(LabelRow(row.feedback, row.exact_id, row.exported))
    return body | {"feedback": details | body["feedback"]}


def _post(client: Client, route: str, labels: list[Any]) -> list[RowResult]:
    try:
        results = msgspec.convert(client.post(route, labels), list[RowResult])
    except msgspec.ValidationError:
        results = []
    if len(results) != len(labels):
        raise SidecarError("the reply does not say what became of each label: is --url a sidecar?")
    return results


def _why(result: RowResult) -> str:
    reason = result.reason or "rejected"
    unnamed = [candidate for candidate in result.candidates if candidate not in reason]
    return f"{reason}: {', '.join(unnamed)}" if unnamed else reason


def _name_lines(file: Path, rows: list[FileRow], remark: str) -> None:
    if rows:
        lines = ", ".join(str(row.line) for row in rows[:_LINES_NAMED])
        more = f" and {len(rows) - _LINES_NAMED:,} more" if len(rows) > _LINES_NAMED else ""
        tell(f"{file}, line{'s' if len(rows) > 1 else ''} {lines}{more}: {remark}")
