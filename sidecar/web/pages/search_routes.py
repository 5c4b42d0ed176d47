"""Search and filters."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from sqlalchemy import Connection

from sidecar.domain.errors import InvalidInputError
from sidecar.review.queue import without_label_filters
from sidecar.store.filters import has_tag
from sidecar.store.search import SearchPage, count_matches, search, search_by_doubt
from sidecar.store.search_filters import Filters
from sidecar.web.common import ContextParameter
from sidecar.web.cursors import cursor_at, read_cursor
from sidecar.web.pages import choices, words
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

_PAGE = 50
_MOST_COUNTED = 500
# Somebody who asks to look further is ready to wait longer.
_FURTHER = 10

router = page_router()


class Search(Filters):
    order: Literal["time", "doubt"] = "time"
    cursor: str | None = None


@dataclass(frozen=True)
class _Total:
    matches: int
    has_more: bool = False
    has_unread: bool = False  # Older answers lie beyond the search's depth.


@router.get("/answers")
@needs("review")
def answers(
    request: Request, wanted: Annotated[Search, Query()], context: ContextParameter
) -> Response:
    choices.known_service(context, wanted.service)
    depth = context.settings.review.search_depth
    looked = depth * _FURTHER if wanted.cursor else depth
    problem, found, total = _problem(wanted), SearchPage([]), None
    if not problem:
        with context.database.read() as connection:
            if wanted.order == "doubt":
                found = search_by_doubt(connection, wanted, _PAGE, looked)
            else:
                found = search(connection, wanted, read_cursor(wanted.cursor), _PAGE, looked)
            total = None if wanted.cursor else _total(connection, wanted, found, depth)
    groups = choices.groups(context)
    return render(
        request,
        "search",
        400 if problem else 200,
        wanted=wanted,
        problem=problem,
        filters=wanted.parameters(),
        queue_filters=without_label_filters(wanted).parameters(),
        found=found,
        total=total,
        cursor=found.next and cursor_at(found.next),
        page_size=_PAGE,
        looked=looked,
        further=depth * _FURTHER,
        services=sorted({service for service, _ in groups}),
        models=sorted({model for _, model in groups if model}),
        categories={key: words.category(key) for key in context.settings.review.categories},
    )


def _problem(wanted: Search) -> str | None:
    """A slip in the form is shown beside it, so that nothing has to be typed again."""
    try:
        if wanted.tag:
            has_tag(wanted.tag)
    except InvalidInputError:
        return "Write a tag as its name, a colon and its value, such as release:7."
    return None


def _total(connection: Connection, wanted: Search, found: SearchPage, depth: int) -> _Total:
    if len(found.answers) < _PAGE:
        return _Total(len(found.answers), has_unread=found.next is not None)
    matches, has_unread = count_matches(connection, wanted, _MOST_COUNTED + 1, depth)
    return _Total(min(matches, _MOST_COUNTED), matches > _MOST_COUNTED, has_unread)
