"""The table of flagged answers, read from PostgreSQL."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from grafana.source.board import ALL, POSTGRES, link

_NEWEST = f"""SELECT time, id, service, model, doubt,
  translate(finding_codes, '[]"', '') AS findings, stage_in_doubt, p_correct,
  tool_entropy, sta_p, sta_s, marginal_entropy, ensemble_certainty,
  CASE WHEN label THEN 'correct' WHEN NOT label THEN 'incorrect' END AS label
FROM flagged_answers
WHERE $__timeFilter(time)
  AND ({ALL} IN (${{service:sqlstring}}) OR service IN (${{service:sqlstring}}))
  AND ({ALL} IN (${{model:sqlstring}}) OR model IN (${{model:sqlstring}}))
ORDER BY time DESC
LIMIT 200"""


class _Sql(Dataquery, Builder[Dataquery]):
    """The SDK has no builder for PostgreSQL queries."""

    def __init__(self, sql: str) -> None:
        self._sql = sql

    def build(self) -> Dataquery:
        return self

    def to_json(self) -> dict[str, object]:
        return {
            "refId": "A",
            "datasource": POSTGRES,
            "rawSql": self._sql,
            "rawQuery": True,
            "editorMode": "code",
            "format": "table",
        }


def flagged_table() -> table.Panel:
    review = link("Review this answer", "${review_url:raw}/answers/${__value.raw:percentencode}")
    return (
        table.Panel()
        .title("Newest flagged answers")
        .description("An id opens the answer's review page. This panel needs PostgreSQL.")
        .datasource(POSTGRES)
        .decimals(2)
        .with_target(_Sql(_NEWEST))
        .override_by_name("id", [DynamicConfigValue("links", [review.build()])])
    )
