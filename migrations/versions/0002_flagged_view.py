"""Give dashboards a view of the flagged answers, without users' text."""

from alembic import op

revision = "0002"
down_revision = "0001"

# PostgreSQL lets writes through a view of one table, but not through a view of a subquery.
_VIEW = """
CREATE VIEW flagged_answers AS
SELECT * FROM (
    SELECT id, time, service, model, status, stage_in_doubt, p_correct, label,
           tool_entropy, predictive_entropy, semantic_entropy, sta_p, sta_s,
           marginal_entropy, ensemble_certainty, call_confidence, served_share
    FROM answers
    WHERE flagged
) AS flagged
"""


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_VIEW)
