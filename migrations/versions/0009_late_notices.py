"""Count the flagged answers that are too late to notify, and keep the service's settings."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    times = ("since", "until", "created_at", "updated_at")
    op.create_table(
        "late_notices",
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("answers", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.DateTime(timezone=True), nullable=False) for name in times),
        sa.PrimaryKeyConstraint("channel", "service", name=op.f("late_notices_pkey")),
    )
    op.create_table(
        "service_settings",
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("role", name=op.f("service_settings_pkey")),
    )
