"""The review pages."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from sidecar.config.section import Duration, Section

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = ("trace_id", "service", "session_id", "start_ms", "end_ms")
_CATEGORIES = (
    *("wrong_tool", "wrong_arguments", "ignored_result", "made_up"),
    *("against_policy", "misunderstood", "incomplete", "other"),
)
_Category = Annotated[str, Field(min_length=1, max_length=64)]


def _trace_url(template: str) -> str:
    # The host is fixed, so that nothing in a trace can choose where the link leads.
    if not re.match(r"https?://[^/{}?#\s]+[/?#]", template) or "{trace_id}" not in template:
        raise ValueError('write a URL with {trace_id}, such as "http://jaeger/trace/{trace_id}"')
    for name in PLACEHOLDER.findall(template):
        if name not in _PLACEHOLDERS:
            raise ValueError(f"{{{name}}} is not one of {', '.join(_PLACEHOLDERS)}")
    return template


def _host(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\[[\da-fA-F:]+\]", name):
        raise ValueError(f"write a host name with no scheme or port, not {name!r}")
    return name.lower()


class ReviewSettings(Section):
    trace_url: Annotated[str, AfterValidator(_trace_url)] | None = None
    """The address of a trace in your own viewer, with `{trace_id}` in place of its id."""
    audit_share: float = Field(0.33, ge=0, le=1)
    """The share of the queue's answers that come from the audit sample, while both kinds wait."""
    lease: Annotated[Duration, Field(ge=timedelta(seconds=5))] = timedelta(minutes=10)
    """How long an answer is kept from other reviewers after its reviewer has left the page."""
    categories: tuple[_Category, ...] = Field(_CATEGORIES, max_length=9)
    """The kinds of mistake that the keys 1 to 9 stand for."""
    search_depth: int = Field(10_000, ge=1, le=1_000_000)
    """How many answers a search looks through before it offers to go on."""
    sign_in_for: Duration = timedelta(days=7)
    """How long a sign-in lasts. Removing a token ends the sign-ins that were made with it."""
    allowed_hosts: tuple[Annotated[str, AfterValidator(_host)], ...] = ()
    """Other names that may reach a sidecar which has no token."""
