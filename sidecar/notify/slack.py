"""Words notifications in Slack's markup. Whatever came from a trace stays plain text."""

import html
from collections import Counter

from sidecar.domain.notice import Notice

_STAGES = {
    "call": "The choice of tool is in doubt.",
    "tool": "The tool was unsure.",
    "answer": "The model was unsure of its reply.",
}
_SERVICES_SHOWN = 10


def describe(notice: Notice) -> str:
    model = f" ({_literal(notice.model)})" if notice.model else ""
    findings = [_STAGES[notice.stage_in_doubt]] if notice.stage_in_doubt else []
    findings.append(f"Flagged by {', '.join(_reason(notice, r) for r in notice.flag_reasons)}.")
    if notice.p_correct is not None:
        findings.append(f"Chance that it is correct: {notice.p_correct:.0%}.")
    texts = (("Question", notice.question), ("Reply", notice.answer))
    lines = [
        f"*Doubtful answer* from {_literal(notice.service)}{model}",
        " ".join(findings),
        *(f"{name}: {_literal(text)}" for name, text in texts if text),
        _link(notice.url, "Review it"),
    ]
    return "\n".join(lines)


def describe_barely(notice: Notice) -> str:
    return f"*Doubtful answer*\n{_link(notice.url, 'Review it')}"


def summarise(counts: Counter[str], url: str) -> str:
    shown = counts.most_common(_SERVICES_SHOWN)
    lines = [f"• {count} from {_literal(service)}" for service, count in shown]
    if others := counts.total() - sum(count for _, count in shown):
        lines.append(f"• {others} from other services")
    headline = f"*{counts.total()} more doubtful answers*, too many to post one by one"
    return "\n".join([headline, *lines, _link(url, "Review them")])


def _reason(notice: Notice, name: str) -> str:
    value = notice.scores.get(name)
    return _literal(name) if value is None else f"{_literal(name)} {value:.2f}"


def _link(url: str | None, label: str) -> str:
    return f"<{html.escape(url or '', quote=False)}|{label}>"


def _literal(text: str) -> str:
    """Slack has no escape for `*`, `_` and `~`, but ignores them in a one-line code span."""
    one_line = " ".join(text.replace("`", "'").split())
    return f"`{html.escape(one_line, quote=False) or ' '}`"
