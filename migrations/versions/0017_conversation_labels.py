"""Let a label name a step and a category, judge a whole conversation, and be undone safely."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

_IS_VERDICT = "target_kind = 'session_id'"
_TO_TRACK_DOWN = "label IS NULL AND NOT conversation_verdict"


def upgrade() -> None:
    op.add_column("feedback", sa.Column("step", sa.Integer()))
    op.add_column(
        "feedback", sa.Column("turns_ago", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("feedback", sa.Column("category", sa.Text()))
    op.add_column("feedback", sa.Column("service", sa.Text()))
    for table in ("answers", "past_traffic"):
        op.add_column(table, sa.Column("conversation_verdict", sa.Boolean()))
    _index("feedback_verdicts", "feedback", ["target"], _IS_VERDICT)
    _index("feedback_verdicts_by_age", "feedback", ["received_at"], _IS_VERDICT)
    _index("answers_judged_whole", "answers", ["time", "id"], "conversation_verdict IS NOT NULL")
    _index("answers_to_track_down", "answers", ["received_at", "service"], _TO_TRACK_DOWN)
    op.create_table(
        "review_actions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("given_at", sa.DateTime(timezone=True)),
        sa.Column("undone", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="review_actions_pkey"),
    )
    op.create_index("review_actions_by_age", "review_actions", ["expires_at"])


def _index(name: str, table: str, columns: list[str], where: str) -> None:
    condition = sa.text(where)
    op.create_index(name, table, columns, postgresql_where=condition, sqlite_where=condition)
