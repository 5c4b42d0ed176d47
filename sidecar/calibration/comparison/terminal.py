"""A comparison for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sidecar.calibration.comparison import wording
from sidecar.calibration.comparison.results import ServiceComparison

_STYLES = {"worse": "bold red", "better": "bold green", "unclear": "bold"}
_MOST_ROWS = 5


def render(compared: ServiceComparison) -> RenderableType:
    a, b, basis = compared.a, compared.b, compared.basis
    sides = a, b
    about = f"{compared.service}, by {compared.by}, with {compared.confidence:.0%} intervals"
    title = f"{compared.verdict.upper()}, by {basis} ({about})"
    figures = [
        ["Answers", *(f"{'about ' * each.sampled}{each.answers:,}" for each in sides)],
        ["Conversations read", *(f"{each.conversations:,}" for each in sides)],
        ["Labels", *(f"{each.labels:,}" for each in sides)],
        ["Error rate", *(wording.with_interval("labels", each.error_rate) for each in sides)],
        ["Trouble score", *(wording.with_interval("signals", e.trouble_score) for e in sides)],
    ]
    findings = [
        [each.code, f"{each.a:.1%}", f"{each.b:.1%}", wording.points(each.difference)]
        for each in compared.findings[:_MOST_ROWS]
    ]
    tools = [
        [each.name, f"{each.used_a:.0%}", f"{each.used_b:.0%}", f"{100 * each.contribution:+.1f}"]
        for each in compared.tools[:_MOST_ROWS]
    ]
    parts: list[RenderableType] = [
        _text(title, _STYLES[compared.verdict]),
        _text(compared.summary),
        _table(["", f"a: {a.name}", f"b: {b.name}"], figures),
    ]
    if findings:
        parts.append(_table(["Finding", "a", "b", "Difference"], findings))
    if tools:
        parts.append(_table(["Tool", "Used in a", "Used in b", "Points of the difference"], tools))
    return Group(*parts, *(_text(note, "dim") for note in compared.notes))


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for place, header in enumerate(headers):
        table.add_column(_text(header), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _text(text: str, style: str = "") -> Text:
    """Names come from traces, so neither markup nor control characters in them take effect."""
    return Text("".join(each if each.isprintable() else " " for each in text), style)
