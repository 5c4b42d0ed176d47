"""Keep a classifier's top probability, for calibration."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table in ("answers", "past_traffic"):
        op.add_column(table, sa.Column("tool_confidence", sa.Double(), nullable=True))
