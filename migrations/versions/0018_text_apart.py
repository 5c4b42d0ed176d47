"""Keep answers' text in tables of its own, so that retention only has to delete rows.

The database moves each answer's JSON as it is, so memory does not grow with the table. Such a text
has `with_class_names` null, and what outlives it is told from it when it is saved or expires.
"""

import json

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

_TIME = sa.DateTime(timezone=True)
_SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_CHAINS = ("prompt", "history", "call_prompt", "call_history")
_MOVED = ("holds", "terms", "question", "reply", "assessment", "evidence", "turn", "request")
_PREVIEW = 500
_AT_ONCE = 1000

_LAYER = """'{"turn":' || turn || ',"evidence":' || evidence
    || ',"assessment":' || assessment || ',"verdict":' || verdict || '}'"""
_FACTS = f"CASE holds WHEN 'text' THEN '{{}}' ELSE {_LAYER} END"
_HAS_LZ4 = """
SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)
"""


def upgrade() -> None:
    connection = op.get_bind()
    on_sqlite = connection.dialect.name == "sqlite"
    _create_tables()
    op.add_column("answers", sa.Column("true_share", sa.Double(), nullable=True))
    op.add_column(
        "answers", sa.Column("turn_size", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("answers", sa.Column("reasons_code", sa.BigInteger(), nullable=True))
    _count_true_shares(connection)
    op.drop_index("answers_by_age", "answers")
    if on_sqlite:
        _move_texts("CAST({} AS BLOB)", "json_extract(turn, '$.{}')")
        _shrink_in_sqlite()
    else:
        _tune_postgres(connection)
        _move_texts("convert_to({}, 'UTF8')", "CAST(turn AS json) ->> '{}'")
        _shrink_in_postgres()
    _index("answers_by_age", "answers", "received_at", "label IS NULL")
    _index("answers_labelled_by_age", "answers", "received_at", "label IS NOT NULL")
    op.create_index("answer_texts_by_age", "answer_texts", ["received_at"])
    for name in ("borrowed_since", *_CHAINS):
        _index(f"answer_texts_by_{name}", "answer_texts", name, f"{name} IS NOT NULL")
    if not on_sqlite and connection.scalar(sa.text("SELECT 1 FROM answers LIMIT 1")):
        op.execute("ANALYZE answers, answer_texts")


def _create_tables() -> None:
    op.create_table(
        "answer_texts",
        sa.Column("answer_id", sa.Text(), nullable=False),
        sa.Column("received_at", _TIME, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("with_class_names", sa.Boolean(), nullable=True),
        sa.Column("borrowed_since", _TIME, nullable=True),
        sa.Column("borrowed_findings", sa.Text(), nullable=True),
        *(sa.Column(name, sa.BigInteger(), nullable=True) for name in _CHAINS),
        *(sa.Column(name, sa.Text(), nullable=True) for name in ("terms", "question", "reply")),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("answer_id", name="answer_texts_pkey"),
    )
    op.create_table(
        "shared_texts",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("parent", sa.BigInteger(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="shared_texts_pkey"),
    )
    op.create_index("shared_texts_by_digest", "shared_texts", ["digest"])
    _index("shared_texts_by_parent", "shared_texts", "parent", "parent IS NOT NULL")
    op.create_table(
        "released_texts",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("piece", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("number", name="released_texts_pkey"),
    )
    op.create_table(
        "reason_sets",
        sa.Column("number", _SERIAL, nullable=False),
        sa.Column("code", sa.BigInteger(), nullable=False),
        sa.Column("week", sa.Integer(), nullable=False),
        sa.Column("reasons", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("number", name="reason_sets_pkey"),
    )
    op.create_index("reason_sets_by_code", "reason_sets", ["code"])


def _tune_postgres(connection: sa.Connection) -> None:
    # Rows of up to half a page stay whole, and deleted text is vacuumed away sooner.
    whole = "toast_tuple_target = 4080"
    soon = "autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02"
    op.execute(f"ALTER TABLE answers SET ({whole})")
    for table in ("answer_texts", "shared_texts"):
        op.execute(f"ALTER TABLE {table} SET ({whole}, {soon})")
    op.execute("ALTER TABLE shared_texts ALTER body SET STORAGE EXTERNAL")
    if connection.scalar(sa.text(_HAS_LZ4)):
        for column in ("question", "reply", "body"):
            op.execute(f"ALTER TABLE answer_texts ALTER {column} SET COMPRESSION lz4")


def _move_texts(as_bytes: str, field: str) -> None:
    def whole(preview: str, name: str) -> str:
        was_cut = f"length({preview}) >= {_PREVIEW}"
        return f"CASE WHEN {was_cut} THEN {field.format(name)} ELSE {preview} END"

    is_partial = f"""CASE WHEN turn NOT LIKE '%"partial_request"%' THEN 'false'
        WHEN {field.format("partial_request")} IS NULL THEN 'false' ELSE 'true' END"""
    final = f"""',"is_partial":' || {is_partial} || ',"final":{{"rest":' || request || '}}'"""
    body = f"""'{{"layer":' || {_LAYER} || coalesce({final}, '') || '}}'"""
    size = f"length({as_bytes.format('turn')}) + coalesce(length({as_bytes.format('request')}), 0)"
    _run(f"""
        INSERT INTO answer_texts
            (answer_id, received_at, size, terms, question, reply, body)
        SELECT id, received_at, {size}, terms,
            {whole("question", "question")}, {whole("reply", "answer")}, {as_bytes.format(body)}
        FROM answers WHERE holds = 'text'
    """)


def _shrink_in_postgres() -> None:
    """One rewrite of the table, which also frees its old file and the text in it."""
    emptied = (f"ALTER {name} DROP NOT NULL, ALTER {name} TYPE text USING NULL" for name in _MOVED)
    _run(f"""
        ALTER TABLE answers {", ".join(emptied)},
            ALTER verdict TYPE bytea USING convert_to({_FACTS}, 'UTF8'),
            ALTER turn_size TYPE integer
                USING CASE WHEN session_id IS NULL THEN 0 ELSE octet_length(turn) END
    """)
    op.execute(f"ALTER TABLE answers {', '.join(f'DROP {name}' for name in _MOVED)}")
    op.alter_column("answers", "verdict", new_column_name="facts")


def _shrink_in_sqlite() -> None:
    op.add_column(
        "answers", sa.Column("facts", sa.LargeBinary(), nullable=False, server_default="")
    )
    dropped = (*_MOVED, "verdict")
    _run(f"""
        UPDATE answers SET facts = CAST({_FACTS} AS BLOB),
            turn_size = CASE WHEN session_id IS NULL THEN 0 ELSE length(turn) END,
            {", ".join(f"{name} = ''" for name in dropped)}
    """)
    for name in dropped:
        op.execute(f"ALTER TABLE answers DROP COLUMN {name}")


def _count_true_shares(connection: sa.Connection) -> None:
    """The share of an answer's votes that went to its true label."""
    page = sa.text(
        "SELECT id, true_label, assessment FROM answers WHERE id > :after "
        "AND true_label IS NOT NULL AND ensemble_certainty IS NOT NULL ORDER BY id LIMIT :most"
    )
    update, after = sa.text("UPDATE answers SET true_share = :share WHERE id = :id"), ""
    while rows := connection.execute(page, {"after": after, "most": _AT_ONCE}).all():
        shares = [{"id": key, "share": _share(label, text)} for key, label, text in rows]
        connection.execute(update, shares)
        after = rows[-1].id


def _share(label: str, assessment: str) -> float | None:
    if not (ensemble := json.loads(assessment).get("ensemble")):
        return None
    wanted = label.strip().casefold()
    for votes in (each["votes"] for each in (ensemble, ensemble.get("tool")) if each):
        if won := sum(n for choice, n in votes.items() if choice.casefold() == wanted):
            return float(won / sum(votes.values()))
    return 0.0


def _index(name: str, table: str, column: str, condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, [column], postgresql_where=where, sqlite_where=where)


def _run(statement: str) -> None:
    """The colons of its JSON name no parameter."""
    op.execute(sa.text(statement.replace(":", r"\:")))
