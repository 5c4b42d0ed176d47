"""Words notifications in Slack's markup. Whatever came from a trace stays plain text."""

import html
from collections import Counter
from datetime import UTC, datetime
from itertools import islice

from sidecar.domain.findings import Finding
from sidecar.domain.notice import Notice

_STAGES = {
    "call": "The choice of tool is in doubt.",
    "tool": "The tool was unsure.",
    "answer": "The model was unsure of its reply.",
}
_SERVICES_SHOWN = 10
_FINDINGS_SHOWN = 5
_TAGS_SHOWN = 10
_LONGEST_LABEL = 200


def describe(notice: Notice) -> str:
    model = f" ({_literal(notice.model)})" if notice.model else ""
    texts = (("Question", notice.question), ("Reply", notice.answer))
    more = len(notice.findings) - _FINDINGS_SHOWN
    lines = [
        f"*Doubtful answer* from {_literal(notice.service)}{model}",
        _grounds(notice),
        *map(_finding, notice.findings[:_FINDINGS_SHOWN]),
        f"• and {more} more" if more > 0 else "",
        *(f"{name}: {_literal(text)}" for name, text in texts if text),
        _origin(notice),
        _link(notice.url, "Review it"),
    ]
    return "\n".join(filter(None, lines))


def describe_without_text(notice: Notice) -> str:
    return f"*Doubtful answer*\n{_link(notice.url, 'Review it')}"


def summarise(counts: Counter[str], url: str, late_since: datetime | None = None) -> str:
    shown = counts.most_common(_SERVICES_SHOWN)
    lines = [f"• {count} from {_literal(service)}" for service, count in shown]
    if others := counts.total() - sum(count for _, count in shown):
        lines.append(f"• {others} from other services")
    headline = f"*{counts.total()} more doubtful answers*, too many to post one by one"
    if late_since:
        counted = f"{counts.total()} doubtful answer{'s' if counts.total() > 1 else ''}"
        since = f"{late_since.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        headline = f"*{counted}* since {since}, too late to post one by one"
    return "\n".join([headline, *lines, _link(url, "Review them")])


def summarise_without_text(counts: Counter[str], url: str) -> str:
    return f"*Doubtful answers: {counts.total()}*\n{_link(url, 'Review them')}"


def _grounds(notice: Notice) -> str:
    # A finding says more than its stage does.
    stage = "" if notice.findings else _STAGES.get(notice.stage_in_doubt or "", "")
    sentences = [stage, f"Flagged by {', '.join(_reason(notice, r) for r in notice.flag_reasons)}."]
    shows_values = all(notice.scores.get(name) is not None for name in notice.flag_reasons)
    if notice.p_correct is not None:
        sentences.append(f"Chance that it is correct: {notice.p_correct:.0%}.")
    elif notice.doubt is not None and (notice.findings or not shows_values):
        sentences.append(f"Doubt: {notice.doubt:.2f}.")
    return " ".join(filter(None, sentences))


def _finding(found: Finding) -> str:
    """Its message is set as code too, since it may hold a tool's name or users' words."""
    place = [] if found.step is None else [f"step {found.step}"]
    if found.turns_ago:
        place.append("an earlier turn" if found.turns_ago > 0 else "the next turn")
    where = f" ({', '.join(place)})" if place else ""
    quote = f" Quote: {_literal(found.quote)}" if found.quote else ""
    return f"• {_literal(found.code)}{where}: {_literal(found.message)}{quote}"


def _origin(notice: Notice) -> str:
    tags = [f"{key}:{value}" for key, value in islice(notice.tags.items(), _TAGS_SHOWN)]
    named = (("Session", [notice.session_id] if notice.session_id else []), ("Tags", tags))
    return " ".join(
        f"{name}: {' '.join(_literal(value[:_LONGEST_LABEL]) for value in values)}"
        for name, values in named
        if values
    )


def _reason(notice: Notice, name: str) -> str:
    value = notice.scores.get(name)
    return _literal(name) if value is None else f"{_literal(name)} {value:.2f}"


def _link(url: str | None, label: str) -> str:
    return f"<{html.escape(url or '', quote=False)}|{label}>"


def _literal(text: str) -> str:
    """Slack has no escape for `*`, `_` and `~`, but ignores them in a one-line code span."""
    one_line = " ".join(text.replace("`", "'").split())
    return f"`{html.escape(one_line, quote=False) or ' '}`"
