"""Runs migrations on the connection that `sidecar.store.schema` hands in."""

from typing import Any, Literal

from alembic import context

from sidecar.store.schema import VERSION_TABLE, declared_schema
from sidecar.store.tables import UtcTime


def render_plain_types(kind: str, item: Any, _context: Any) -> str | Literal[False]:
    """A migration must keep working when our own types change."""
    return "sa.DateTime(timezone=True)" if kind == "type" and isinstance(item, UtcTime) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=declared_schema(),
    version_table=VERSION_TABLE,
    render_item=render_plain_types,
)
context.run_migrations()
