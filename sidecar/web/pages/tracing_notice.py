"""The overview's notice of traces that make no answers, or wrong ones."""

from sidecar.answers.context import Context
from sidecar.review.tracing_problems import TracingProblem, misread_services, unanswered_services
from sidecar.store import answers

_NEWEST_READ = 50
_MOST_SHOWN = 5


def tracing_problems(context: Context, service: str | None) -> list[TracingProblem]:
    with context.database.read() as connection:
        unanswered = unanswered_services(connection, context.clock(), service)
        newest = answers.newest(connection, answers.matching(service=service), _NEWEST_READ)
    return [*unanswered, *misread_services(each.turn for each in newest)][:_MOST_SHOWN]
