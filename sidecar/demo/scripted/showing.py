"""Prints what the sidecar caught in the scripted apps, what it missed, and its false flags."""

from collections.abc import Sequence
from dataclasses import dataclass

import httpx
import msgspec
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sidecar.demo.scripted.apps import help_centre, support_agent
from sidecar.demo.scripted.playing import PlayedTurn, ScriptedApp, play
from sidecar.domain.answer import Answer

_CAUGHT_SHOWN = 3  # Of each app.
_FALSE_FLAGS_SHOWN = 3
_FINDINGS_SHOWN = 2
_LONGEST_QUOTE = 90


@dataclass(frozen=True)
class Judged:
    answer: Answer
    turn: PlayedTurn


@dataclass(frozen=True)
class AppResult:
    """Each list has the most doubtful first."""

    service: str
    answers: int
    caught: list[Judged]
    missed: list[Judged]
    false_flags: list[Judged]


def show_scripted(console: Console, client: httpx.Client) -> None:
    console.print(
        "\nFirst, a support agent and a RAG app, with no logprobs, plain JSON tools and no labels. "
        "Their replies are scripted, and so are their mistakes: no model runs. Their traces are "
        "real OpenTelemetry, and the sidecar is not told which replies are wrong."
    )
    results = [run_app(app, client) for app in (support_agent(), help_centre())]
    console.print("\nWhat it caught", style="bold")
    for result in results:
        for judged in _unlike(result.caught)[:_CAUGHT_SHOWN]:
            _print_answer(console, judged.answer)
    console.print(_tally(results))
    console.print(
        "The mistakes were written for this demo, so these counts are no benchmark: "
        "docs/evaluation.md has the figures for real runs."
    )
    _print_shortfalls(console, results)


def run_app(app: ScriptedApp, client: httpx.Client) -> AppResult:
    turns = {turn.trace_id: turn for turn in play(app, client)}
    listed = client.get("/v1/answers", params={"service": app.service, "limit": 1000})
    answers = msgspec.convert(listed.raise_for_status().json()["answers"], list[Answer])
    answers.sort(key=lambda answer: -(answer.doubt or 0))
    judged = [Judged(answer, turns[answer.trace_id or ""]) for answer in answers]
    return AppResult(
        app.service,
        len(judged),
        caught=[each for each in judged if each.turn.fault and each.answer.flagged],
        missed=[each for each in judged if each.turn.fault and not each.answer.flagged],
        false_flags=[each for each in judged if each.answer.flagged and not each.turn.fault],
    )


def _unlike(caught: Sequence[Judged]) -> list[Judged]:
    """The most doubtful answer for each leading finding."""
    first: dict[str | None, Judged] = {}
    for each in caught:
        findings = each.answer.findings
        first.setdefault(findings[0].code if findings else None, each)
    return list(first.values())


def _print_answer(console: Console, answer: Answer) -> None:
    findings = answer.findings[:_FINDINGS_SHOWN]
    reply = Text(answer.answer or "")
    reply.highlight_words([each.quote for each in findings if each.quote], "underline")
    lines = [
        Text.assemble(("Q: ", "dim"), answer.question or ""),
        Text.assemble(("A: ", "dim"), reply),
    ]
    for finding in findings:
        quote = finding.quote or ""
        quote = quote if len(quote) <= _LONGEST_QUOTE else quote[:_LONGEST_QUOTE] + "..."
        lines.append(Text(f"! {finding.message}", "red"))
        lines += [Text(f"  > {quote}", "dim")] if quote else []
    console.print(Text(f"{answer.service}, doubt {answer.doubt:.2f}", "cyan"))
    console.print(Padding(Text("\n").join(lines), (0, 0, 1, 2), expand=False))


def _tally(results: Sequence[AppResult]) -> Table:
    table = Table("app", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("answers", "wrong", "caught", "missed", "right but flagged"):
        table.add_column(heading, justify="right")
    for each in results:
        caught, missed = len(each.caught), len(each.missed)
        counts = each.answers, caught + missed, caught, missed, len(each.false_flags)
        table.add_row(each.service, *map(str, counts))
    return table


def _print_shortfalls(console: Console, results: Sequence[AppResult]) -> None:
    if missed := [each for result in results for each in result.missed]:
        console.print("\nWhat it missed", style="bold")
    for each in missed:
        console.print(f"- {each.answer.service}: {each.turn.fault}")
    if false_flags := [each for result in results for each in result.false_flags]:
        console.print("\nRight answers that it flagged", style="bold")
    for each in false_flags[:_FALSE_FLAGS_SHOWN]:
        found = [finding.code for finding in each.answer.findings] or each.answer.flag_reasons
        why = "it follows a mistake" if each.turn.follows_a_fault else ", ".join(found)
        console.print(f'- {each.answer.service}: "{each.answer.answer}" ({why})')
    if left_out := len(false_flags[_FALSE_FLAGS_SHOWN:]):
        console.print(f"- and {left_out} more")
