"""Give Grafana's view each flagged answer's doubt and the codes of its findings."""

from alembic import op

revision = "0012"
down_revision = "0011"

# Replacing the view keeps the grants on it, and allows new columns only at the end.
_VIEW = """
CREATE OR REPLACE VIEW flagged_answers AS
SELECT * FROM (
    SELECT id, time, service, model, status, stage_in_doubt, p_correct, label,
           tool_entropy, predictive_entropy, semantic_entropy, sta_p, sta_s,
           marginal_entropy, ensemble_certainty, call_confidence, served_share,
           doubt, finding_codes
    FROM answers
    WHERE flagged
) AS flagged
"""


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_VIEW)
