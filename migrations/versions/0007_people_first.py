"""Work out again the labels in which an evaluation had a vote beside a reviewer of another rank."""

from itertools import groupby

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

_RANK = """
CASE WHEN substr(reviewer, 1, 10) = :automated THEN 0
     WHEN substr(reviewer, 1, 11) = :evaluation THEN 1 ELSE 2 END
"""
_MIXED_HISTORIES = f"""
SELECT answer_id, reviewer, correct, true_label, {_RANK} AS standing FROM feedback
WHERE answer_id IN (
    SELECT answer_id FROM feedback GROUP BY answer_id HAVING min({_RANK}) < max({_RANK})
)
ORDER BY answer_id, given_at, position, number
"""
_RELABEL = """
UPDATE answers SET label = :label, true_label = :true_label WHERE id = :id RETURNING service, model
"""
# A version with no entry in the log of changes makes calibration read all of the group's labels.
_REFIT = """
UPDATE answer_groups SET label_version = label_version + 1
WHERE service = :service AND model = :model
"""


def upgrade() -> None:
    connection = op.get_bind()
    prefixes = {"automated": "automated:", "evaluation": "evaluation:"}
    rows = connection.execute(sa.text(_MIXED_HISTORIES), prefixes).all()
    groups: set[tuple[str, str]] = set()
    for answer_id, history in groupby(rows, key=lambda row: row.answer_id):
        last = {row.reviewer: (place, row) for place, row in enumerate(history)}
        votes = [row for _, row in sorted(last.values()) if row.correct is not None]
        if not votes:
            continue
        votes = [vote for vote in votes if vote.standing == max(v.standing for v in votes)]
        lead = sum(1 if vote.correct else -1 for vote in votes)
        label = lead > 0 if lead else bool(votes[-1].correct)
        named = [v.true_label for v in votes if bool(v.correct) == label and v.true_label]
        values = {"id": answer_id, "label": label, "true_label": named[-1] if named else None}
        groups.update((r.service, r.model) for r in connection.execute(sa.text(_RELABEL), values))
    for service, model in sorted(groups):
        connection.execute(sa.text(_REFIT), {"service": service, "model": model})
