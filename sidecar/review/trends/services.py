"""Finds the service that somebody named."""

import difflib
from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection

from sidecar.domain.errors import InvalidInputError, NotFoundError
from sidecar.store import groups, overview

_NAMED = 10


def named_service(connection: Connection, service: str | None) -> str:
    """With none named, the only one."""
    known = sorted({name for name, _ in groups.label_versions(connection)})
    if service is None and len(known) > 1:
        raise InvalidInputError(f"name a service: {', '.join(known[:_NAMED])}")
    if service is None and not known:
        raise NotFoundError("no answer has been stored yet")
    if service is not None and service not in known:
        raise NotFoundError(unknown("service", service, known))
    return service or known[0]


def newest_time(connection: Connection, service: str) -> datetime:
    if (newest := overview.newest_time(connection, service)) is None:
        raise NotFoundError(f"no answer of the service {service[:200]!r} is kept")
    return newest


def unknown(what: str, name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name[:200], known, n=1)
    listed = f". There {'is' if len(known) == 1 else 'are'} {', '.join(list(known)[:_NAMED])}"
    hint = f"; did you mean {nearest[0]}?" if nearest else listed if known else ""
    return f"there is no {what} {name[:200]!r}{hint}"
