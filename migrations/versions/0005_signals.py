"""Keep each answer's signals, findings, tags and doubt."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table in ("answers", "past_traffic"):
        op.add_column(table, sa.Column("signals", sa.Text(), nullable=True))
        op.add_column(table, sa.Column("signal_log_odds", sa.Double(), nullable=True))
        op.add_column(table, sa.Column("doubt", sa.Double(), nullable=True))
    for name in ("finding_codes", "tags"):
        op.add_column("answers", sa.Column(name, sa.Text(), nullable=True))
