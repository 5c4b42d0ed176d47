"""Record what each method spent on an answer."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    for table in ("answers", "past_traffic"):
        op.add_column(table, sa.Column("method_tokens", sa.Text()))
