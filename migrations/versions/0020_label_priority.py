"""Record how often the queue deals each answer, and its verdict without bought evidence."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    for table in ("answers", "past_traffic"):
        op.add_column(
            table, sa.Column("priority", sa.Integer(), nullable=False, server_default="3")
        )
        op.add_column(table, sa.Column("free_verdict", sa.Text()))
