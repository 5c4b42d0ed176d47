"""Addresses of pages, and of a trace in the user's own viewer."""

from datetime import datetime, timedelta
from urllib.parse import quote, urlencode

from sidecar.config.review import PLACEHOLDER
from sidecar.domain.answer import StoredAnswer

# Viewers such as Grafana look for a trace within a range of time.
_AROUND_A_TRACE = timedelta(hours=1)


def link(path: str, **parameters: object) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def time_text(time: datetime, precision: str = "seconds") -> str:
    """A time in UTC, as a filter takes it."""
    return time.isoformat(timespec=precision).replace("+00:00", "Z")


def answer(answer_id: str, **filters: object) -> str:
    """`filters` choose the queue that a label on it leads on to."""
    # Browsers take these two for steps in the path, however they are quoted.
    if answer_id in (".", ".."):
        return link("/answers/", id=answer_id, **filters)
    return link(f"/answers/{quote(answer_id, safe='')}", **filters)


def trace(template: str | None, scored: StoredAnswer) -> str | None:
    turn = scored.turn
    if not (template and turn.trace_id):
        return None
    middle, margin = scored.time.timestamp(), _AROUND_A_TRACE.total_seconds()
    values = {
        "trace_id": turn.trace_id,
        "service": turn.service,
        "session_id": turn.session_id or "",
        "start_ms": f"{(middle - margin) * 1000:.0f}",
        "end_ms": f"{(middle + margin) * 1000:.0f}",
    }
    return PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template)
