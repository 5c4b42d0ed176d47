"""Writes the manual's tables of signals and findings from the registry."""

import re
from pathlib import Path

from sidecar.signals.registry import FINDING_KINDS, FREE_SIGNALS, SIGNAL_OF_FINDING

PAGE = Path(__file__).parents[1] / "docs" / "signals.md"

_SIGNALS = "| Signal | Stage | Measures | Weight |\n|---|---|---|--:|\n"
_FINDINGS = "| Code | Signal | Severity | Message |\n|---|---|---|---|\n"


def with_tables(page: str) -> str:
    signals = "".join(
        f"| `{name}` | {each.stage} | {each.description}"
        f"{' It reads English only.' if 'english' in each.needs else ''} | {each.weight:g} |\n"
        for name, each in FREE_SIGNALS.items()
    )
    findings = "".join(
        f"| `{code}` | `{SIGNAL_OF_FINDING[code].name}` | {kind.severity} | "
        f"{kind.message.format(tool='*Tool*', detail='*…*', category='')} |\n"
        for code, kind in FINDING_KINDS.items()
    )
    for header, rows in ((_SIGNALS, signals), (_FINDINGS, findings)):
        before, _, after = page.partition(header)
        page = before + header + rows + re.sub(r"\A(?:\|.*\n)*", "", after)
    return page


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
