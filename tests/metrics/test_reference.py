from pathlib import Path

from tools.metrics_reference import with_tables


def test_the_metrics_page_is_current():
    page = (Path(__file__).parents[2] / "docs/metrics.md").read_text("utf-8")
    assert page == with_tables(page), "run: make generate"
