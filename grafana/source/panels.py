"""Panels over Prometheus, and the expressions that they share."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import FieldColorModeId
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from grafana.source.board import PROMETHEUS

SHARE = "percentunit"


def rate(series: str, by: str = "") -> str:
    """Counters belong to one process, so replicas add up."""
    return f"sum by ({by}) (rate({series}[$__rate_interval]))"


def total(series: str) -> str:
    return f"sum(increase({series}[$__range]))"


def stored(series: str, by: str = "") -> str:
    """Every replica reads the same figure from the database."""
    return f"max by ({by}) ({series})"


def query(expression: str, legend: str = "__auto") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).expr(expression).legend_format(legend)


def number(title: str, about: str, unit: str, expression: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(about)
        .datasource(PROMETHEUS)
        .unit(unit)
        .color_mode(options.BigValueColorMode.NONE)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(query(expression).instant().ref_id("A"))
    )


def graph(
    title: str, about: str, unit: str, *queries: prometheus.Dataquery, least: float | None = 0
) -> timeseries.Panel:
    named: list[Builder[Dataquery]] = [
        each.range().ref_id(letter) for each, letter in zip(queries, ascii_uppercase, strict=False)
    ]
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(about)
        .datasource(PROMETHEUS)
        .unit(unit)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.display_mode(options.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .targets(named)
    )
    return panel if least is None else panel.min(least)


def distribution(title: str, about: str, buckets: str) -> heatmap.Panel:
    counts = query(f"sum by (le) (increase({buckets}[$__rate_interval]))", "{{le}}")
    return (
        heatmap.Panel()
        .title(title)
        .description(about)
        .datasource(PROMETHEUS)
        .calculate(False)
        .max_data_points(120)
        .with_target(counts.format(PromQueryFormat.HEATMAP).exemplar(True).range().ref_id("A"))
    )
