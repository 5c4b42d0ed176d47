"""Keep the index of past runs, and the log of its changes."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "past_runs",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("arrival", sa.BigInteger(), nullable=False),
        sa.Column("run", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="past_runs_pkey"),
    )
    op.create_index("past_runs_by_age", "past_runs", ["received_at", "arrival", "key"])
    op.create_index("past_runs_by_service", "past_runs", ["service", "time"])
    op.create_table(
        "history_changes",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("writer", sa.Text(), nullable=True),
        sa.Column("run_keys", sa.Text(), nullable=False),
        sa.Column("answer_counts", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", name="history_changes_pkey"),
    )
