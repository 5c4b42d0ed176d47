"""Answers as a table for people."""

import io
import sys
from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sidecar.cli.terminal import counted, printable
from sidecar.domain.answer import Answer, AnswerTool
from sidecar.domain.findings import Finding
from sidecar.domain.turn import ToolUse
from sidecar.uncertainty.tools.failure import failure_of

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
_QUOTE_LENGTH = 100
_FINDINGS_SHOWN = 4
_REASONS_SHOWN = 8
_REASONS_KEPT = 1000
_FREE_ONLY = "Only the free signals apply. `sidecar doctor FILE...` says what would add more."


class ScoreTable:
    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A legacy locale cannot show every user's text.
            sys.stdout.reconfigure(errors="replace")
        console = Console(highlight=False)
        console.width = max(console.width, _LEAST_WIDTH) if console.is_terminal else _PIPED_WIDTH
        self._console = console
        self._page: list[Answer] = []
        self._has_scores = False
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

    def close(self, with_advice: bool = True) -> None:
        self._print_page()
        if not with_advice:
            return
        # An app that has none of the papers' scores needs no list of them.
        common = self._reasons.most_common(_REASONS_SHOWN)
        lines = [f"- {name} is missing for {count:,}: {reason}" for (name, reason), count in common]
        for line in lines if self._has_scores or not lines else [_FREE_ONLY]:
            self._console.print(Text(printable(line), "dim"), soft_wrap=True)

    def _print_page(self) -> None:
        if not self._page:
            return
        names = [name for name in _COLUMNS if any(_shows(each, name) for each in self._page)]
        self._has_scores |= bool(names)
        padding = (0, 0 if names and self._console.width < _ROOMY_WIDTH else 1)
        table = Table(box=box.HORIZONTALS, show_lines=True, expand=True, padding=padding)
        table.add_column("Doubt", min_width=5, no_wrap=True)
        table.add_column("Flag", min_width=4, no_wrap=True)
        table.add_column("Answer and findings", ratio=1, overflow="fold")
        for name in names:
            table.add_column(_COLUMNS[name], justify="right", min_width=5, no_wrap=True)
        for answer in self._page:
            values = (getattr(answer.scores, name) for name in names)
            numbers = ("-" if value is None else f"{value:.3f}" for value in values)
            doubt = "-" if answer.doubt is None else f"{answer.doubt:.2f}"
            table.add_row(doubt, Text(*_FLAGS[answer.flagged]), _description(answer), *numbers)
        self._page.clear()
        self._console.print(table)


def _shows(answer: Answer, score: str) -> bool:
    """The entropy of plain tools is always 0, which says nothing."""
    plain = all(tool.kind == "deterministic" or tool.entropy is None for tool in answer.tools)
    return getattr(answer.scores, score) is not None and not (score == "tool_entropy" and plain)


def _description(answer: Answer) -> Text:
    lines = [Text(printable(answer.id), "cyan")]
    findings = answer.findings
    lines += [_finding(each, bool(answer.flagged)) for each in findings[:_FINDINGS_SHOWN]]
    if left_out := len(findings[_FINDINGS_SHOWN:]):
        lines.append(Text(f"  and {left_out:,} more, which --json gives", "dim"))
    for prefix, text in (("Q", answer.question), ("A", answer.answer)):
        shown = "(not recorded)" if text is None else printable(text, _TEXT_LENGTH)
        lines.append(Text.assemble((f"{prefix}: ", "dim"), shown))
    if answer.tools:
        tools = ", ".join(map(_tool, answer.tools))
        lines.append(Text(f"Tools: {printable(tools, _TEXT_LENGTH)}", "dim"))
    if answer.scores.call_confidence is not None:
        lines.append(Text(f"Call confidence: {answer.scores.call_confidence:.3f}", "dim"))
    if answer.status != "scored":
        lines.append(Text(f"Status: {answer.status}", "yellow"))
    if answer.flagged:
        stage = f"; in doubt: the {answer.stage_in_doubt}" if answer.stage_in_doubt else ""
        lines.append(Text(printable(f"Flagged by {', '.join(answer.flag_reasons)}{stage}"), "red"))
    return Text("\n").join(lines)


def _finding(finding: Finding, flagged: bool) -> Text:
    places = [f"{counted(finding.turns_ago, 'turn')} ago"] if finding.turns_ago > 0 else []
    if finding.turns_ago < 0:
        places.append("next message")
    elif finding.step is not None:
        places.append(f"step {finding.step}")
    place = f" ({', '.join(places)})" if places else ""
    quote = f' "{printable(finding.quote, _QUOTE_LENGTH)}"' if finding.quote else ""
    line = f"! {finding.code}{place}: {printable(finding.message, _TEXT_LENGTH)}{quote}"
    return Text(line, "red" if flagged else "yellow")


def _tool(tool: AnswerTool) -> str:
    if failure_of(ToolUse(tool.name, result=tool.result, error=tool.error)) is not None:
        return f"{tool.name} (failed)"
    return tool.name if tool.kind == "deterministic" else f"{tool.name} ({tool.kind})"
