"""The tables of answers, traces and labels. Queues declare theirs beside their queries."""

from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)

from sidecar.domain.answer import USUAL_PRIORITY
from sidecar.domain.scores import MEASURES

metadata = MetaData(naming_convention={"pk": "%(table_name)s_pkey", "ix": "ix_%(column_0_label)s"})

# SQLite counts up only a column of type INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")


class UtcTime(TypeDecorator[datetime]):
    """A time that comes back in UTC from both databases; SQLite drops the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, postgresql_where=text(where), sqlite_where=text(where))


# The answers that the review queue may deal. One that is being resampled may yet change its flag.
TO_REVIEW = "label IS NULL AND (audit OR flagged) AND settled AND status <> 'incomplete'"
# The flagged ones outside the audit sample, which it deals most doubtful first.
TO_REVIEW_BY_DOUBT = f"{TO_REVIEW} AND NOT audit"
# The turns of conversations that were judged wrong. They wait whatever their flags.
TO_TRACK_DOWN = "label IS NULL AND NOT conversation_verdict"
# The feedback that is about a whole conversation.
IS_VERDICT = "target_kind = 'session_id'"
# Indexes on these shares of the answers let the overview read a sample of any period.
SAMPLED_SHARES = (1 / 16, 1 / 256)

# Users' text is not here, but for `true_label` and `predicted_class`, which retention mends.
answers = Table(
    "answers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("trace_id", Text),
    Column("response_id", Text),
    Column("session_id", Text),
    Column("service", Text, nullable=False),
    Column("model", Text, nullable=False),  # Empty when unknown, so that it can be a key.
    Column("library", Text, nullable=False),  # What traced it; empty for a record.
    Column("tool", Text),  # The turn's first tool.
    Column("tool_names", Text),  # A JSON list, when the turn used several.
    Column("predicted_class", Text),
    Column("time", UtcTime, nullable=False),
    Column("received_at", UtcTime, nullable=False),
    Column("status", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("settle_by", UtcTime),
    Column("settled", Boolean, nullable=False),
    Column("announced", Boolean, nullable=False),
    Column("score_version", Integer, nullable=False),
    *(Column(name, Double) for name in MEASURES),
    Column("methods", Text, nullable=False),
    Column("free_scores", Text),  # JSON; null unless resampling changed the scores.
    # JSON objects and a list, with no text of users. Null where they would be empty.
    Column("signals", Text),
    Column("finding_codes", Text),  # Of its own turn, and of the user's reaction to it.
    Column("tags", Text),
    Column("signal_log_odds", Double),
    Column("doubt", Double),
    Column("fixed_doubt", Double),  # As it would be with no labels.
    Column("arrival", BigInteger, nullable=False, server_default="0"),  # Orders those of one time.
    Column("exchange", BigInteger),  # A digest of its question and reply.
    Column("disputes", BigInteger),  # The `exchange` on which its question casts doubt.
    # How many stored earlier turns its signals read.
    Column("turns_read", Integer, nullable=False, server_default="0"),
    # Flagged, but its conversation had already been notified.
    Column("withheld", Boolean, nullable=False, server_default=false()),
    Column("p_correct", Double),
    Column("flagged", Boolean),
    # Set when scoring again first changed the flag: what it was, as 0 (null), 1 (no) or 2 (yes).
    Column("first_flag", Integer),
    Column("stage_in_doubt", Text),
    Column("audit", Boolean, nullable=False),
    Column("audit_rate", Double, nullable=False),
    Column("priority", Integer, nullable=False, server_default=str(USUAL_PRIORITY)),
    Column("free_verdict", Text),  # JSON; null unless model calls bought evidence.
    Column(
        "sample_key", Double, nullable=False
    ),  # Uniform in [0, 1), for drawing samples of traffic.
    Column("tokens_spent", Integer, nullable=False),
    Column("method_tokens", Text),  # JSON: the tokens of each of `METHODS`, in order.
    Column("label", Boolean),
    Column("true_label", Text),
    Column("labelled_at", UtcTime),
    # Of a conversation of several turns: false if anybody holds that it went wrong.
    Column("conversation_verdict", Boolean),
    Column("true_share", Double),  # Of the votes, for its true label.
    Column("turn_size", Integer, nullable=False),  # In bytes; 0 when it has no session.
    Column("reasons_code", BigInteger),
    Column("facts", LargeBinary, nullable=False),  # The rest of what outlives its text.
    Index("answers_by_time", "time", "id"),
    Index("answers_by_service", "service", "time", "id"),
    Index("answers_by_group", "service", "model", "received_at"),
    Index("answers_by_group_time", "service", "model", "time"),
    Index("answers_by_lot", "service", "model", "sample_key", "time"),
    partial_index("answers_by_trace", "trace_id", where="trace_id IS NOT NULL"),
    partial_index("answers_by_response", "response_id", "library", where="response_id IS NOT NULL"),
    partial_index(
        "answers_by_session",
        "session_id",
        "service",
        "time",
        "arrival",
        where="session_id IS NOT NULL",
    ),
    partial_index(
        "answers_by_exchange",
        "exchange",
        "time",
        where="exchange IS NOT NULL AND session_id IS NULL",
    ),
    partial_index("answers_by_dispute", "disputes", "time", where="disputes IS NOT NULL"),
    partial_index("answers_by_age", "received_at", where="label IS NULL"),
    partial_index("answers_labelled_by_age", "received_at", where="label IS NOT NULL"),
    partial_index("answers_unsettled", "settle_by", where="settle_by IS NOT NULL"),
    partial_index("answers_labelled", "service", "model", "time", where="label IS NOT NULL"),
    Index("answers_by_flag", "flagged", "time", "id"),
    partial_index("answers_labelled_by_time", "time", "id", where="label IS NOT NULL"),
    partial_index("answers_judged_whole", "time", "id", where="conversation_verdict IS NOT NULL"),
    partial_index("answers_to_track_down", "received_at", "service", where=TO_TRACK_DOWN),
    partial_index(
        "answers_to_review", "audit", "sample_key", "received_at", "service", where=TO_REVIEW
    ),
    partial_index(
        "answers_by_doubt",
        *("p_correct", "doubt", "sample_key", "received_at", "service"),
        where=TO_REVIEW_BY_DOUBT,
    ),
    *(
        partial_index(
            f"answers_1_in_{1 / share:.0f}",
            "time",
            "sample_key",
            "service",
            where=f"sample_key < {share}",
        )
        for share in SAMPLED_SHARES
    ),
)

# Each names a chain of `shared_texts`: for the final call, and for the one that chose a tool.
CHAINS = ("prompt", "history", "call_prompt", "call_history")

# The text of each answer that has any. Retention deletes the row, and rewrites nothing.
answer_texts = Table(
    "answer_texts",
    metadata,
    Column("answer_id", Text, primary_key=True),
    Column("received_at", UtcTime, nullable=False),
    # Unpacked bytes, shared ones included. 0: the text is gone, and its copies are yet to follow.
    Column("size", Integer, nullable=False),
    # Whether the answer's facts keep class names. Null: they are yet to be told from its text.
    Column("with_class_names", Boolean),
    # The receipt of the oldest stored turn that its signals read, and findings that quote those.
    Column("borrowed_since", UtcTime),
    Column("borrowed_findings", Text),
    *(Column(name, BigInteger) for name in CHAINS),
    Column("terms", Text),  # Hashed tools and words, which count as users' text.
    Column("question", Text),
    Column("reply", Text),
    Column("body", LargeBinary, nullable=False),
    Index("answer_texts_by_age", "received_at"),
    *(
        partial_index(f"answer_texts_by_{name}", name, where=f"{name} IS NOT NULL")
        for name in ("borrowed_since", *CHAINS)
    ),
)

# Ids that lead to an answer which has taken another's place: a merged answer's, a twin trace's.
aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("kind", Text, primary_key=True),  # `id` or `trace_id`.
    Column("answer_id", Text, primary_key=True),
    Index("aliases_by_answer", "answer_id"),
)

# One row for each service and model seen.
groups = Table(
    "answer_groups",
    metadata,
    Column("service", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("label_version", BigInteger, nullable=False),  # Rises when a labelled answer changes.
)

# Every statement about an answer's correctness; rows are only added. A verdict on a conversation
# is kept with the last answer that it is about, and so is erased and expires with that.
feedback = Table(
    "feedback",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("answer_id", Text),  # Null while it waits for its answer.
    Column("target_kind", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("span_id", Text),
    Column("reviewer", Text),
    Column("correct", Boolean),  # Null withdraws the reviewer's label.
    Column("comment", Text),
    Column("true_label", Text),
    Column("step", Integer),
    Column("turns_ago", Integer, nullable=False, server_default="0"),
    Column("category", Text),
    Column("service", Text),
    Column("source", Text, nullable=False),
    Column("given_at", UtcTime, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("received_at", UtcTime, nullable=False),
    Index("feedback_by_answer", "answer_id"),
    partial_index("feedback_pending", "target", where="answer_id IS NULL"),
    partial_index("feedback_verdicts", "target", where=IS_VERDICT),
    partial_index("feedback_verdicts_by_age", "received_at", where=IS_VERDICT),
)

dead_letters = Table(
    "dead_letters",
    metadata,
    Column("id", Text, primary_key=True),
    Column("received_at", UtcTime, nullable=False),
    Column("topic", Text),
    Column("partition", Integer),
    Column("offset", BigInteger),
    Column("reason", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
    Column("kind", Text, nullable=False),
    Column("sent_at", UtcTime),
    Column("altered", Text),
    Index("dead_letters_by_time", "received_at"),
)
