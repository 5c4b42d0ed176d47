"""Keep each answer's signals, findings, tags and doubt, and its place in its conversation."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_TO_REVIEW = "label IS NULL AND (audit OR flagged) AND settled AND status <> 'incomplete'"
_REPLACED = ("answers_by_lot", "answers_by_session", "answers_labelled")
_INDEXES = {
    "answers_by_group_time": ("service model time", None),
    "answers_by_lot": ("service model lot time", None),
    "answers_by_session": ("session_id service time arrival", "session_id IS NOT NULL"),
    "answers_by_exchange": ("exchange time", "exchange IS NOT NULL AND session_id IS NULL"),
    "answers_by_dispute": ("disputes time", "disputes IS NOT NULL"),
    "answers_labelled": ("service model time", "label IS NOT NULL"),
    "answers_by_doubt": ("p_correct doubt lot received_at service", f"{_TO_REVIEW} AND NOT audit"),
}


def upgrade() -> None:
    for table in ("answers", "past_traffic"):
        op.add_column(table, sa.Column("signals", sa.Text(), nullable=True))
        op.add_column(table, sa.Column("signal_log_odds", sa.Double(), nullable=True))
        op.add_column(table, sa.Column("doubt", sa.Double(), nullable=True))
    for name in ("finding_codes", "tags", "terms"):
        op.add_column("answers", sa.Column(name, sa.Text(), nullable=True))
    for column in (
        sa.Column("fixed_doubt", sa.Double(), nullable=True),
        sa.Column("arrival", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("exchange", sa.BigInteger(), nullable=True),
        sa.Column("disputes", sa.BigInteger(), nullable=True),
        sa.Column("turns_read", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("withheld", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("answers", column)
    for name in _REPLACED:
        op.drop_index(name, "answers")
    for name, (columns, condition) in _INDEXES.items():
        where = sa.text(condition) if condition else None
        op.create_index(
            name, "answers", columns.split(), postgresql_where=where, sqlite_where=where
        )
