"""The services and models that a page's menus offer."""

from sidecar.answers.context import Context
from sidecar.review.trends.services import named_service
from sidecar.store.groups import label_versions

_MOST_OFFERED = 200


def groups(
    context: Context, service: str | None = None, model: str | None = None
) -> list[tuple[str, str]]:
    """Those with the most feedback first."""
    with context.database.read() as connection:
        versions = label_versions(connection)
    found = (each for each in versions if service in (None, each[0]) and model in (None, each[1]))
    return sorted(found, key=lambda group: (-versions[group], group))[:_MOST_OFFERED]


def services(context: Context) -> list[str]:
    return sorted({service for service, _ in groups(context)})


def known_service(context: Context, service: str | None) -> str | None:
    """Refuses a name that no answer has had, which would else look like a service with none."""
    if not service:
        return None
    with context.database.read() as connection:
        return named_service(connection, service)
