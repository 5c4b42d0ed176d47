"""Whether one release, prompt, model or period is worse than another."""

import re
from datetime import datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from sidecar.calibration.comparison.results import ServiceComparison
from sidecar.domain.errors import InvalidInputError
from sidecar.review.trends.comparing import TIME, ComparisonRequest, Span, compare
from sidecar.review.trends.services import named_service
from sidecar.web.common import ContextParameter, Text, json_response
from sidecar.web.parameters import Since, Until
from sidecar.web.rights import needs
from sidecar.web.schemas import returns

_since, _until = TypeAdapter[datetime](Since), TypeAdapter[datetime](Until)
_BETWEEN = re.compile(r"/|\.\.")

router = APIRouter()


class CompareQuery(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    service: Text | None = None
    """It may be left out when there is only one."""
    by: Text = "release"
    """The key of a tag, `model` or `time`."""
    a: Text | None = None
    """The value to compare with; by time, START/END. By default, what came before `b`."""
    b: Text | None = None
    """The value that is judged; by time, START/END. By default, the newest value or day."""
    since: Since | None = None
    """Leaves out earlier answers of both values."""
    until: Until | None = None
    """Leaves out later answers of both values."""

    def request(self, service: str) -> ComparisonRequest:
        if self.by != TIME:
            within = self.since, self.until and _after(self.until)
            return ComparisonRequest(service, self.by, (self.a, self.b), within=within)
        if self.since or self.until:
            raise InvalidInputError("by time, a and b are the periods; leave out since and until")
        return ComparisonRequest(service, TIME, spans=(_span("a", self.a), _span("b", self.b)))


@router.get("/v1/compare", responses=returns(ServiceComparison))
@needs("review")
def get_comparison(asked: Annotated[CompareQuery, Query()], context: ContextParameter) -> Response:
    """Whether `b` is worse than `a`: by labels where there are enough, and else by signals."""
    with context.database.read() as connection:
        service = named_service(connection, asked.service)
    return json_response(compare(context, asked.request(service)))


def _span(name: str, text: str | None) -> Span | None:
    """A day by itself is that day, and a time by itself is all that follows it."""
    if text is None:
        return None
    ends = [each.strip() for each in _BETWEEN.split(text, maxsplit=1)]
    start, end = ends if len(ends) == 2 else (ends[0], ends[0] if _is_day(ends[0]) else "")
    try:
        since = _since.validate_python(start) if start else None
        until = _until.validate_python(end) if end else None
    except ValidationError:
        raise InvalidInputError(
            f"write {name} as START/END, such as 2026-01-24/2026-01-31T09:30:00Z, "
            f"not {text[:100]!r}. Either end may be left out"
        ) from None
    until = _after(until) if until and _is_day(end) else until
    if since and until and until <= since:
        raise InvalidInputError(f"{name} ends before it begins")
    return since, until


def _is_day(text: str) -> bool:
    return len(text) <= len("2026-01-31")


def _after(last: datetime) -> datetime | None:
    """The first moment that no longer counts."""
    return last + timedelta(microseconds=1) if last.year < datetime.max.year else None  # noqa: DTZ901
