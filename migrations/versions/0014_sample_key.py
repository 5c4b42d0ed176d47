"""Name the random number by which answers are sampled for what it is."""

from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    for table in ("answers", "past_traffic"):
        op.alter_column(table, "lot", new_column_name="sample_key")
