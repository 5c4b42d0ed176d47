"""Search and filters."""

from typing import Annotated, Literal

from fastapi import Query, Request, Response

from sidecar.store.search import Filters, search, search_by_doubt
from sidecar.web.common import ContextParameter
from sidecar.web.cursors import cursor_at, read_cursor
from sidecar.web.pages import choices
from sidecar.web.pages.rendering import page_router, render
from sidecar.web.rights import needs

_PAGE = 50
# Somebody who asks to look further is ready to wait longer.
_FURTHER = 10

router = page_router()


class Search(Filters):
    order: Literal["time", "doubt"] = "time"
    cursor: str | None = None


@router.get("/answers")
@needs("review")
def answers(
    request: Request, wanted: Annotated[Search, Query()], context: ContextParameter
) -> Response:
    depth = context.settings.review.search_depth
    looked = depth * _FURTHER if wanted.cursor else depth
    with context.database.read() as connection:
        if wanted.order == "doubt":
            found = search_by_doubt(connection, wanted, _PAGE, looked)
        else:
            found = search(connection, wanted, read_cursor(wanted.cursor), _PAGE, looked)
    groups = choices.groups(context)
    return render(
        request,
        "search",
        wanted=wanted,
        filters=wanted.model_dump(mode="json", exclude_defaults=True, exclude={"cursor", "order"}),
        found=found,
        cursor=found.next and cursor_at(found.next),
        page_size=_PAGE,
        looked=looked,
        further=depth * _FURTHER,
        services=sorted({service for service, _ in groups}),
        models=sorted({model for _, model in groups if model}),
    )
