"""Index session ids and user ids, date staged text, and mark what may hold credentials."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    subjects = op.create_table(
        "subjects",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("target_kind", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("check_at", _TIME, nullable=True),
        sa.PrimaryKeyConstraint("digest", "kind", "target_kind", "target", name="subjects_pkey"),
    )
    op.create_index("subjects_by_target", "subjects", ["target"])
    unchecked = sa.text("check_at IS NOT NULL")
    op.create_index(
        "subjects_to_check",
        "subjects",
        ["check_at"],
        postgresql_where=unchecked,
        sqlite_where=unchecked,
    )
    op.create_table(
        "early_text",
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("received_at", _TIME, nullable=False),
        sa.PrimaryKeyConstraint("answer_id", name="early_text_pkey"),
    )
    op.create_index("early_text_by_age", "early_text", ["received_at"])
    op.add_column("staged_traces", sa.Column("received_at", _TIME, nullable=True))
    op.execute("UPDATE staged_traces SET received_at = updated_at")
    connection = op.get_bind()
    op.bulk_insert(subjects, _staged_sessions(connection))
    _mark_unredacted(connection)
    if connection.dialect.name == "sqlite":
        _close_to_others(connection)


def _staged_sessions(connection: sa.Connection) -> list[dict[str, object]]:
    staged = sa.text("SELECT trace_id, parts FROM staged_traces").execution_options(yield_per=1)
    seen = {
        (session, trace_id)
        for trace_id, parts in connection.execute(staged)
        for part in json.loads(parts)
        if (session := part.get("reading", {}).get("session_id"))
    }
    return [
        {
            "digest": hashlib.blake2b(session.encode(), digest_size=16).hexdigest(),
            "kind": "session",
            "target_kind": "trace",
            "target": trace_id,
            "check_at": datetime.now(UTC),
        }
        for session, trace_id in seen
    ]


def _mark_unredacted(connection: sa.Connection) -> None:
    """Retention then takes the credentials out, unless the settings say to keep them."""
    tables = ("answers", "staged_traces", "feedback", "dead_letters")
    if any(connection.scalar(sa.text(f"SELECT 1 FROM {name} LIMIT 1")) for name in tables):
        marks = sa.table("retention_marks", sa.column("name"), sa.column("time", _TIME))
        connection.execute(marks.insert().values(name="unredacted", time=datetime.now(UTC)))


def _close_to_others(connection: sa.Connection) -> None:
    """Once only, so that an operator can open the files to a group again."""
    _, _, file = connection.execute(sa.text("PRAGMA database_list")).all()[0]
    for suffix in ("", "-wal", "-shm"):
        with suppress(OSError):  # They may belong to another user.
            Path(file + suffix).chmod(0o600)
