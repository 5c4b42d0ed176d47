"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", "kind", "answer_id", name=op.f("aliases_pkey")),
    )
    op.create_index("aliases_by_answer", "aliases", ["answer_id"], unique=False)
    op.create_table(
        "answer_groups",
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("label_version", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("service", "model", name=op.f("answer_groups_pkey")),
    )
    op.create_table(
        "answers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("trace_id", sa.Text(), nullable=True),
        sa.Column("response_id", sa.Text(), nullable=True),
        sa.Column("session_id", sa.Text(), nullable=True),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("library", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=True),
        sa.Column("tool_names", sa.Text(), nullable=True),
        sa.Column("predicted_class", sa.Text(), nullable=True),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("settle_by", sa.DateTime(timezone=True), nullable=True),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.Column("announced", sa.Boolean(), nullable=False),
        sa.Column("score_version", sa.Integer(), nullable=False),
        sa.Column("tool_entropy", sa.Double(), nullable=True),
        sa.Column("predictive_entropy", sa.Double(), nullable=True),
        sa.Column("semantic_entropy", sa.Double(), nullable=True),
        sa.Column("sta_p", sa.Double(), nullable=True),
        sa.Column("sta_s", sa.Double(), nullable=True),
        sa.Column("marginal_entropy", sa.Double(), nullable=True),
        sa.Column("ensemble_certainty", sa.Double(), nullable=True),
        sa.Column("call_confidence", sa.Double(), nullable=True),
        sa.Column("served_share", sa.Double(), nullable=True),
        sa.Column("methods", sa.Text(), nullable=False),
        sa.Column("free_scores", sa.Text(), nullable=True),
        sa.Column("p_correct", sa.Double(), nullable=True),
        sa.Column("flagged", sa.Boolean(), nullable=True),
        sa.Column("first_flag", sa.Integer(), nullable=True),
        sa.Column("stage_in_doubt", sa.Text(), nullable=True),
        sa.Column("audit", sa.Boolean(), nullable=False),
        sa.Column("audit_rate", sa.Double(), nullable=False),
        sa.Column("lot", sa.Double(), nullable=False),
        sa.Column("tokens_spent", sa.Integer(), nullable=False),
        sa.Column("label", sa.Boolean(), nullable=True),
        sa.Column("true_label", sa.Text(), nullable=True),
        sa.Column("labelled_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("holds", sa.Text(), server_default="text", nullable=False),
        sa.Column("question", sa.Text(), nullable=True),
        sa.Column("reply", sa.Text(), nullable=True),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("assessment", sa.Text(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("turn", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("answers_pkey")),
    )
    op.create_index(
        "answers_1_in_16",
        "answers",
        ["time", "lot", "service"],
        unique=False,
        postgresql_where=sa.text("lot < 0.0625"),
        sqlite_where=sa.text("lot < 0.0625"),
    )
    op.create_index(
        "answers_1_in_256",
        "answers",
        ["time", "lot", "service"],
        unique=False,
        postgresql_where=sa.text("lot < 0.00390625"),
        sqlite_where=sa.text("lot < 0.00390625"),
    )
    op.create_index("answers_by_age", "answers", ["holds", "received_at"], unique=False)
    op.create_index("answers_by_flag", "answers", ["flagged", "time", "id"], unique=False)
    op.create_index(
        "answers_by_group", "answers", ["service", "model", "received_at"], unique=False
    )
    op.create_index(
        "answers_by_lot", "answers", ["service", "model", "lot", "received_at"], unique=False
    )
    op.create_index(
        "answers_by_response",
        "answers",
        ["response_id", "library"],
        unique=False,
        postgresql_where=sa.text("response_id IS NOT NULL"),
        sqlite_where=sa.text("response_id IS NOT NULL"),
    )
    op.create_index("answers_by_service", "answers", ["service", "time", "id"], unique=False)
    op.create_index(
        "answers_by_session",
        "answers",
        ["session_id"],
        unique=False,
        postgresql_where=sa.text("session_id IS NOT NULL"),
        sqlite_where=sa.text("session_id IS NOT NULL"),
    )
    op.create_index("answers_by_time", "answers", ["time", "id"], unique=False)
    op.create_index(
        "answers_by_trace",
        "answers",
        ["trace_id"],
        unique=False,
        postgresql_where=sa.text("trace_id IS NOT NULL"),
        sqlite_where=sa.text("trace_id IS NOT NULL"),
    )
    op.create_index(
        "answers_labelled",
        "answers",
        ["service", "model", "received_at"],
        unique=False,
        postgresql_where=sa.text("label IS NOT NULL"),
        sqlite_where=sa.text("label IS NOT NULL"),
    )
    op.create_index(
        "answers_labelled_by_time",
        "answers",
        ["time", "id"],
        unique=False,
        postgresql_where=sa.text("label IS NOT NULL"),
        sqlite_where=sa.text("label IS NOT NULL"),
    )
    op.create_index(
        "answers_to_review",
        "answers",
        ["audit", "lot", "received_at", "service"],
        unique=False,
        postgresql_where=sa.text(
            "label IS NULL AND (audit OR flagged) AND settled AND status <> 'incomplete'"
        ),
        sqlite_where=sa.text(
            "label IS NULL AND (audit OR flagged) AND settled AND status <> 'incomplete'"
        ),
    )
    op.create_index(
        "answers_unsettled",
        "answers",
        ["settle_by"],
        unique=False,
        postgresql_where=sa.text("settle_by IS NOT NULL"),
        sqlite_where=sa.text("settle_by IS NOT NULL"),
    )
    op.create_table(
        "budget_ledger",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("slot", sa.BigInteger(), nullable=False),
        sa.Column("spent", sa.BigInteger(), nullable=False),
        sa.Column("reserved", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", "slot", name=op.f("budget_ledger_pkey")),
    )
    op.create_table(
        "calibrations",
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("score_version", sa.Integer(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("label_version", sa.BigInteger(), nullable=False),
        sa.Column("fitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("fitted", sa.Text(), nullable=False),
        sa.Column("progress", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.Column("report", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint(
            "service", "model", "score_version", name=op.f("calibrations_pkey")
        ),
    )
    op.create_index(op.f("ix_calibrations_version"), "calibrations", ["version"], unique=False)
    op.create_table(
        "dead_letters",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("topic", sa.Text(), nullable=True),
        sa.Column("partition", sa.Integer(), nullable=True),
        sa.Column("offset", sa.BigInteger(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("altered", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("dead_letters_pkey")),
    )
    op.create_index("dead_letters_by_time", "dead_letters", ["received_at"], unique=False)
    op.create_table(
        "erasures",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("erased_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("digest", "kind", name=op.f("erasures_pkey")),
    )
    op.create_table(
        "feedback",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("answer_id", sa.Text(), nullable=True),
        sa.Column("target_kind", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("span_id", sa.Text(), nullable=True),
        sa.Column("reviewer", sa.Text(), nullable=True),
        sa.Column("correct", sa.Boolean(), nullable=True),
        sa.Column("comment", sa.Text(), nullable=True),
        sa.Column("true_label", sa.Text(), nullable=True),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("given_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("feedback_pkey")),
    )
    op.create_index("feedback_by_answer", "feedback", ["answer_id"], unique=False)
    op.create_index(
        "feedback_pending",
        "feedback",
        ["target"],
        unique=False,
        postgresql_where=sa.text("answer_id IS NULL"),
        sqlite_where=sa.text("answer_id IS NULL"),
    )
    op.create_table(
        "jobs",
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("priority", sa.Double(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("deadline", sa.DateTime(timezone=True), nullable=False),
        sa.Column("lane", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("free_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("token", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("answer_id", name=op.f("jobs_pkey")),
    )
    op.create_index(
        "jobs_by_rank", "jobs", [sa.literal_column("priority DESC"), "created_at"], unique=False
    )
    op.create_table(
        "label_changes",
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("answer_ids", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("service", "model", "version", name=op.f("label_changes_pkey")),
    )
    op.create_table(
        "outbox",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("notice", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("number", name=op.f("outbox_pkey")),
    )
    op.create_index("outbox_by_channel", "outbox", ["channel", "number"], unique=False)
    op.create_table(
        "outbox_channels",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=True),
        sa.Column("free_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("window_end", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sent", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("outbox_channels_pkey")),
    )
    op.create_table(
        "paraphrases",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("variants", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("paraphrases_pkey")),
    )
    op.create_index(op.f("ix_paraphrases_question"), "paraphrases", ["question"], unique=False)
    op.create_index("paraphrases_by_age", "paraphrases", ["created_at"], unique=False)
    op.create_table(
        "past_traffic",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("service", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("score_version", sa.Integer(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("lot", sa.Double(), nullable=False),
        sa.Column("tool_entropy", sa.Double(), nullable=True),
        sa.Column("predictive_entropy", sa.Double(), nullable=True),
        sa.Column("semantic_entropy", sa.Double(), nullable=True),
        sa.Column("sta_p", sa.Double(), nullable=True),
        sa.Column("sta_s", sa.Double(), nullable=True),
        sa.Column("marginal_entropy", sa.Double(), nullable=True),
        sa.Column("ensemble_certainty", sa.Double(), nullable=True),
        sa.Column("call_confidence", sa.Double(), nullable=True),
        sa.Column("served_share", sa.Double(), nullable=True),
        sa.Column("methods", sa.Text(), nullable=False),
        sa.Column("free_scores", sa.Text(), nullable=True),
        sa.Column("flagged", sa.Boolean(), nullable=True),
        sa.Column("first_flag", sa.Integer(), nullable=True),
        sa.Column("audit", sa.Boolean(), nullable=False),
        sa.Column("audit_rate", sa.Double(), nullable=False),
        sa.Column("tokens_spent", sa.Integer(), nullable=False),
        sa.Column("predicted_class", sa.Text(), nullable=True),
        sa.Column("tool", sa.Text(), nullable=True),
        sa.Column("tool_names", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("number", name=op.f("past_traffic_pkey")),
    )
    op.create_index("past_traffic_by_age", "past_traffic", ["received_at"], unique=False)
    op.create_index(
        "past_traffic_by_group", "past_traffic", ["service", "model", "received_at"], unique=False
    )
    op.create_index(
        "past_traffic_by_lot", "past_traffic", ["service", "model", "lot"], unique=False
    )
    op.create_table(
        "rescoring",
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("progress", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("run", name=op.f("rescoring_pkey")),
    )
    op.create_table(
        "retention_marks",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("retention_marks_pkey")),
    )
    op.create_table(
        "review_leases",
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("dealt", sa.Boolean(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("answer_id", name=op.f("review_leases_pkey")),
    )
    op.create_table(
        "review_skips",
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("holder", "answer_id", name=op.f("review_skips_pkey")),
    )
    op.create_table(
        "staged_traces",
        sa.Column("trace_id", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("waiting", sa.Boolean(), nullable=False),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.Column("parts", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("trace_id", name=op.f("staged_traces_pkey")),
    )
    op.create_index("staged_traces_by_age", "staged_traces", ["updated_at"], unique=False)
    op.create_index(
        "staged_traces_waiting",
        "staged_traces",
        ["updated_at"],
        unique=False,
        postgresql_where=sa.text("waiting"),
        sqlite_where=sa.text("waiting"),
    )
