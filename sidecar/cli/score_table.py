"""Answers as a table for people."""

import io
import sys
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidecar.cli.terminal import printable
from sidecar.domain.answer import Answer

_COLUMNS = {
    "tool_entropy": "Tool",
    "predictive_entropy": "Pred.",
    "semantic_entropy": "Sem.",
    "sta_p": "STA_P",
    "sta_s": "STA_S",
    "ensemble_certainty": "Votes",
}
_FLAGS = {True: ("YES", "bold red"), False: ("no", "green"), None: ("?", "dim")}
# Rows are printed a page at a time, so that a long file needs no more memory than a short one.
_PAGE = 100
_PIPED_WIDTH = 140
_LEAST_WIDTH = 80
_ROOMY_WIDTH = 110
_TEXT_LENGTH = 200
_REASONS_SHOWN = 8
_REASONS_KEPT = 1000


class ScoreTable:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A legacy locale cannot show every user's text.
            sys.stdout.reconfigure(errors="replace")
        console = Console(highlight=False)
        console.width = max(console.width, _LEAST_WIDTH) if console.is_terminal else _PIPED_WIDTH
        self._console = console
        self._page: list[Answer] = []
        self._reasons: Counter[tuple[str, str]] = Counter()

    def add(self, answer: Answer) -> None:
        self._page.append(answer)
        for name, reason in answer.unavailable.items():
            has_room = len(self._reasons) < _REASONS_KEPT or (name, reason) in self._reasons
            # A sum is missing for the reasons of its terms, which are listed already.
            if name in _COLUMNS and not name.startswith("sta_") and has_room:
                self._reasons[name, reason] += 1
        if len(self._page) == _PAGE:
            self._print_page()

    def close(self) -> None:
        self._print_page()
        for (name, reason), count in self._reasons.most_common(_REASONS_SHOWN):
            line = printable(f"- {name} is missing for {count:,}: {reason}")
            self._console.print(Text(line, "dim"), soft_wrap=True)

    def _print_page(self) -> None:
        if not self._page:
            return
        padding = (0, 0 if self._console.width < _ROOMY_WIDTH else 1)
        table = Table(box=box.HORIZONTALS, show_lines=True, expand=True, padding=padding)
        table.add_column("Answer", ratio=1, overflow="fold")
        for heading in _COLUMNS.values():
            table.add_column(heading, justify="right", min_width=5, no_wrap=True)
        table.add_column("Flag", justify="right", min_width=4, no_wrap=True)
        for answer in self._page:
            values = (getattr(answer.scores, name) for name in _COLUMNS)
            numbers = ("-" if value is None else f"{value:.3f}" for value in values)
            table.add_row(_description(answer), *numbers, Text(*_FLAGS[answer.flagged]))
        self._page.clear()
        self._console.print(table)


def _description(answer: Answer) -> Text:
    lines = [Text(printable(answer.id), "cyan")]
    for prefix, text in (("Q", answer.question), ("A", answer.answer)):
        shown = "(not recorded)" if text is None else printable(text, _TEXT_LENGTH)
        lines.append(Text.assemble((f"{prefix}: ", "dim"), shown))
    if answer.tools:
        tools = ", ".join(f"{tool.name} ({tool.kind})" for tool in answer.tools)
        lines.append(Text(f"Tools: {printable(tools, _TEXT_LENGTH)}", "dim"))
    if answer.scores.call_confidence is not None:
        lines.append(Text(f"Call confidence: {answer.scores.call_confidence:.3f}", "dim"))
    if answer.status != "scored":
        lines.append(Text(f"Status: {answer.status}", "yellow"))
    if answer.flagged:
        stage = f"; in doubt: the {answer.stage_in_doubt}" if answer.stage_in_doubt else ""
        lines.append(Text(f"Flagged by {', '.join(answer.flag_reasons)}{stage}", "red"))
    return Text("\n").join(lines)
