"""Keep each service's trend, for the overview and the alert on a new release."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "service_trends",
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("trend", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("service", name="service_trends_pkey"),
    )
