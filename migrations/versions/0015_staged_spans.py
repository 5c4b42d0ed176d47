"""Keep the spans that wait in rows that are only appended, and each of their messages once."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"

_TIME = sa.DateTime(timezone=True)
_BYTES_AT_ONCE = 2**20
_HAS_LZ4 = """
SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""


def upgrade() -> None:
    connection = op.get_bind()
    op.drop_index("staged_traces_by_age", "staged_traces")
    op.drop_index("staged_traces_waiting", "staged_traces")
    op.rename_table("staged_traces", "staged_before")
    if connection.dialect.name == "postgresql":
        op.execute("ALTER TABLE staged_before DROP CONSTRAINT staged_traces_pkey")
        op.execute("CREATE INDEX ON staged_before (trace_id)")
    traces, spans = _create_tables(connection)
    for batch in _old_rows(connection):
        converted = [_converted(row) for row in batch]
        connection.execute(traces.insert(), [state for state, _ in converted])
        connection.execute(spans.insert(), [row for _, row in converted])
    op.drop_table("staged_before")


def _create_tables(connection: sa.Connection) -> tuple[sa.Table, sa.Table]:
    traces = op.create_table(
        "staged_traces",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("received_at", _TIME, nullable=False),
        sa.Column("updated_at", _TIME, nullable=False),
        sa.Column("waiting", sa.Boolean(), nullable=False),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.Column("arrivals", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("has_root", sa.Boolean(), nullable=False),
        sa.Column("has_readings", sa.Boolean(), nullable=False),
        sa.Column("has_secrets", sa.Boolean(), nullable=False),
        sa.Column("reply_end", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("trace_id", name="staged_traces_pkey"),
    )
    op.create_index("staged_traces_by_age", "staged_traces", ["updated_at"])
    waiting = sa.text("waiting")
    op.create_index(
        "staged_traces_waiting",
        "staged_traces",
        ["updated_at"],
        postgresql_where=waiting,
        sqlite_where=waiting,
    )
    spans = op.create_table(
        "staged_spans",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("arrival", sa.Integer(), nullable=False),
        sa.Column("span_ids", sa.Text(), nullable=False),
        sa.Column("digests", sa.LargeBinary(), nullable=False),
        sa.Column("spans", sa.LargeBinary(), nullable=False),
        sa.Column("texts", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("trace_id", "arrival", name="staged_spans_pkey"),
    )
    if connection.dialect.name == "postgresql":
        has_lz4 = connection.scalar(sa.text(_HAS_LZ4))
        # Most arrivals then stay in their row, and need no second one written and deleted.
        # PostgreSQL would first move out any column that is not named here, even the key.
        for column in ("trace_id", "span_ids", "digests", "spans", "texts"):
            op.execute(f"ALTER TABLE staged_spans ALTER {column} SET STORAGE MAIN")
            if has_lz4:
                op.execute(f"ALTER TABLE staged_spans ALTER {column} SET COMPRESSION lz4")
    return traces, spans


def _old_rows(connection: sa.Connection) -> Iterator[list[sa.Row[Any]]]:
    """In batches of about a megabyte, since one trace may have tens of them."""
    old = sa.table(
        "staged_before",
        *(sa.column(name, _TIME) for name in ("received_at", "updated_at")),
        *(sa.column(name, sa.Boolean()) for name in ("waiting", "finished")),
        *map(sa.column, ("trace_id", "parts")),
    )
    key, after = old.c.trace_id, ""
    sizes = sa.select(key, sa.func.length(old.c.parts)).order_by(key).limit(500)
    while page := connection.execute(sizes.where(key > after)).all():
        room = _BYTES_AT_ONCE
        for last, size in page:  # noqa: B007
            if (room := room - size) <= 0:
                break
        yield list(connection.execute(old.select().where(key > after, key <= last)))
        after = last


def _converted(row: sa.Row[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Only the messages of prompts are numbered. The other values may stay in their span's line."""
    numbers: dict[bytes, int] = {}
    parts, lines = [], []
    for raw in msgspec.json.decode(row.parts, type=list[msgspec.Raw]):
        parts.append(part := msgspec.json.decode(raw))
        messages = part.get("reading", {}).get("call", {}).pop("messages", ())
        prompt = [numbers.setdefault(msgspec.json.encode(each), len(numbers)) for each in messages]
        lines.append(msgspec.json.encode([part, {}, {}, {}, prompt]))
    read = [part for part in parts if "reading" in part]
    state = {
        "trace_id": row.trace_id,
        "received_at": row.received_at or row.updated_at,
        "updated_at": row.updated_at,
        "waiting": row.waiting,
        "finished": row.finished,
        "arrivals": 1,
        "size": sum(map(len, lines)) + sum(map(len, numbers)),
        "has_root": any(part.get("root") for part in parts),
        "has_readings": bool(read),
        "has_secrets": b"[redacted secret" in row.parts,
        "reply_end": max((part.get("end", 0) for part in read), default=None),
    }
    return state, {
        "trace_id": row.trace_id,
        "arrival": 1,
        "span_ids": " ".join(part["id"] for part in parts),
        "digests": b"".join(hashlib.sha256(line).digest()[:8] for line in numbers),
        "spans": b"\n".join(lines),
        "texts": b"\n".join(numbers),
    }
