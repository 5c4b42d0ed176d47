"""The demo's tables of answers."""

import re
from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from sidecar.domain.answer import Answer

_SHOWN = 8
_MEASUREMENT = re.compile(r"\d+\.\d+")


def most_doubtful(answers: Sequence[Answer]) -> Table:
    ranked = sorted(answers, key=lambda answer: answer.doubt or 0, reverse=True)
    flagged = sum(bool(answer.flagged) for answer in answers)
    errors = [bool(answer.flagged) for answer in answers if answer.label is False]
    title = (
        f"The most doubtful answers\n{flagged} of {len(answers)} are flagged, "
        f"and among them are {sum(errors)} of the {len(errors)} known errors."
    )
    return answer_table(title, ranked[:_SHOWN])


def answer_table(title: str, answers: Sequence[Answer]) -> Table:
    columns = {"tool": "tool_entropy", "answer": "semantic_entropy", "STA_S": "sta_s"}
    if any(answer.ensemble for answer in answers):
        columns["votes"] = "ensemble_certainty"
    table = Table(
        "sepals",
        "reply",
        *columns,
        "doubt",
        "flag",
        "truth",
        title=title,
        caption="tool, answer: entropies in nats; STA_S is their sum"
        + ("; votes: ensemble certainty" if "votes" in columns else ""),
        title_style="bold",
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for answer in answers:
        scores = (getattr(answer.scores, name) for name in columns.values())
        table.add_row(
            "x".join(_MEASUREMENT.findall(answer.question or "")),
            Text("".join(filter(str.isprintable, answer.answer or ""))),
            *("-" if score is None else f"{score:.2f}" for score in scores),
            "-" if answer.doubt is None else f"{answer.doubt:.2f}",
            (answer.stage_in_doubt or "yes") if answer.flagged else "no",
            _truth(answer),
        )
    return table


def _truth(answer: Answer) -> Text:
    if answer.label is None:
        return Text("unlabelled", style="dim")
    if answer.label:
        return Text("right", style="green")
    return Text(f"wrong: {answer.true_label}", style="red")
