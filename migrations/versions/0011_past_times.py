"""Keep a deleted answer's own time and its doubts, which calibration reads."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("past_traffic", sa.Column("time", sa.DateTime(timezone=True), nullable=True))
    for name in ("fixed_doubt", "p_correct"):
        op.add_column("past_traffic", sa.Column(name, sa.Double(), nullable=True))
    op.execute("UPDATE past_traffic SET time = received_at")
    op.drop_index("past_traffic_by_group", "past_traffic")
    op.create_index("past_traffic_by_group", "past_traffic", ["service", "model", "time"])
