"""Store long values with less work: lz4 takes a fraction of the CPU time of the default."""

from alembic import op
from sqlalchemy import text

revision = "0003"
down_revision = "0002"

_COLUMNS = {
    "answers": ("question", "reply", "assessment", "evidence", "turn", "request"),
    "staged_traces": ("parts",),
}
# It came with PostgreSQL 14, and a build may leave it out.
_HAS_LZ4 = """
SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name != "postgresql":
        return
    # Most traces then stay in their row, and need no second one to be written and deleted.
    op.execute("ALTER TABLE staged_traces ALTER parts SET STORAGE MAIN")
    if connection.scalar(text(_HAS_LZ4)):
        for table, columns in _COLUMNS.items():
            for column in columns:
                op.execute(f"ALTER TABLE {table} ALTER {column} SET COMPRESSION lz4")
