"""What the dashboards share: data sources, variables, links and layout."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.common import DataSourceRef

PROMETHEUS = DataSourceRef("prometheus", "${prometheus}")
POSTGRES = DataSourceRef("grafana-postgresql-datasource", "${postgres}")

# Grafana inserts the value of "All" unescaped. This one is a pattern that matches anything in
# PromQL, an unknown model too, and also a well-formed string in SQL.
ALL = "'|.*|'"
CHOSEN = 'service=~"$service", model=~"$model"'

_TAG = "llm-uncertainty"
_PAGES = "http://127.0.0.1:4318"
_WIDTH = 24
_HEIGHTS = {"stat": 4, "table": 12}

Variable = Builder[models.VariableModel]
Row = Sequence[Builder[models.Panel]]


def board(
    uid: str, title: str, rows: Sequence[Row], variables: Sequence[Variable] = ()
) -> models.Dashboard:
    """The panels of a row share its width."""
    siblings = dashboard.DashboardLink("Dashboards").type(models.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags([_TAG])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings.tags([_TAG]).include_vars(True).keep_time(True))
        .link(link("Review pages", "${review_url:raw}/"))
        .variables([*_variables(), *variables])
        .build()
    )
    built.panels = list(_laid_out(rows))
    return built


def link(title: str, url: str) -> dashboard.DashboardLink:
    plain = dashboard.DashboardLink(title).type(models.DashboardLinkType.LINK)
    return plain.url(url).target_blank(True)


def source_variable(name: str, source: DataSourceRef, label: str) -> Variable:
    """It starts at the provisioned data source."""
    provisioned = models.VariableOption(text=label, value=f"sidecar-{name}")
    variable = dashboard.DatasourceVariable(name).label(label)
    return variable.type(source.type_val or "").current(provisioned)


def _variables() -> list[Variable]:
    pages = dashboard.TextBoxVariable("review_url").label("Sidecar URL")
    return [
        source_variable("prometheus", PROMETHEUS, "Sidecar metrics"),
        _choice("service", "sidecar_answers_total"),
        _choice("model", 'sidecar_answers_total{service=~"$service"}'),
        pages.default_value(_PAGES).current(models.VariableOption(text=_PAGES, value=_PAGES)),
    ]


def _choice(label: str, series: str) -> Variable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(PROMETHEUS)
        .query(f"label_values({series}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(ALL)
        .current(models.VariableOption(text=["All"], value=["$__all"]))
    )


def _laid_out(rows: Sequence[Row]) -> list[models.Panel]:
    placed: list[models.Panel] = []
    top = 0
    for row in rows:
        panels = [builder.build() for builder in row]
        width, height = _WIDTH // len(panels), _HEIGHTS.get(panels[0].type_val, 8)
        for column, panel in enumerate(panels):
            panel.id_val = len(placed) + 1
            panel.grid_pos = models.GridPos(h=height, w=width, x=column * width, y=top)
            placed.append(panel)
        top += height
    return placed
