"""Calibration and feedback: what the labels say of the answers and of the scores."""

from grafana_foundation_sdk.builders.prometheus import Dataquery
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.board import CHOSEN, Row, board
from grafana.source.panels import SHARE, graph, number, query, rate, stored


def build() -> Dashboard:
    rows = [_headline(), _errors(), _separation(), _drift(), _threshold(), _feedback()]
    return board("sidecar-calibration", "Calibration and feedback", rows)


def _of_each_group(metric: str, name: str = "", only: str = "", by: str = "") -> Dataquery:
    """Estimates are never pooled over services or models."""
    series = f"sidecar_{metric}{{{', '.join(filter(None, [CHOSEN, only]))}}}"
    labels = ["service", "model", *filter(None, [by])]
    legend = " ".join([*(f"{{{{{label}}}}}" for label in labels), name])
    return query(stored(series, ", ".join(labels)), legend.strip())


def _error_rate(among: str) -> list[Dataquery]:
    parts = {"error_rate": "estimate", "error_rate_low": "low", "error_rate_high": "high"}
    return [_of_each_group(metric, name, f'among="{among}"') for metric, name in parts.items()]


def _headline() -> Row:
    def labelled(label: str) -> str:
        series = f'sidecar_labelled_answers{{{CHOSEN}, label="{label}"}}'
        return f"sum({stored(series, 'service, model')})"

    oldest = f"time() - min(sidecar_calibration_timestamp_seconds{{{CHOSEN}}})"
    return [
        number("Labelled correct", "In the calibration window.", "short", labelled("correct")),
        number("Labelled incorrect", "In the calibration window.", "short", labelled("incorrect")),
        number(
            "Pending labels",
            "Labels that wait for their answers, over all services.",
            "short",
            stored("sidecar_pending_labels"),
        ),
        number("Oldest calibration", "A worker refits each at least hourly.", "s", oldest),
    ]


def _errors() -> Row:
    return [
        graph(
            "Error rate",
            "Weighted back to all traffic, with its 95% interval.",
            SHARE,
            *_error_rate("all"),
        ),
        graph(
            "Error rate of unflagged answers",
            "The errors that pass unseen, with their 95% interval and the target, if one is set.",
            SHARE,
            *_error_rate("unflagged"),
            _of_each_group("target_error_rate", "target"),
        ),
    ]


def _separation() -> Row:
    return [
        graph(
            "AUROC",
            "How well each signal tells wrong from right. 0.5 is chance; doubt is label-free.",
            "none",
            _of_each_group("auroc", by="score"),
        ).max(1),
        graph(
            "Calibration error",
            "How far p_correct is from the share of right answers, on held-out labels.",
            SHARE,
            _of_each_group("calibration_error"),
        ),
    ]


def _drift() -> Row:
    return [
        graph(
            "Drift distance",
            "The KS distance between the newest answers and the rest of the window.",
            "none",
            _of_each_group("drift_distance", by="score"),
        ).max(1),
        graph(
            "Drift found",
            "1 when a move is both large and far beyond chance.",
            "bool_yes_no",
            _of_each_group("drifted", by="score"),
        ).max(1),
    ]


def _threshold() -> Row:
    states = stored(f"sidecar_threshold_state{{{CHOSEN}}}", "service, model, state")
    return [
        graph(
            "Thresholds by state",
            "Fixed rules, the learned risk, or a target that waits for labels or is certified.",
            "short",
            query(f"sum by (state) ({states})", "{{state}}"),
        ),
        graph(
            "Labels needed",
            "Until a threshold can be certified for the target.",
            "short",
            _of_each_group("threshold_labels_needed"),
        ),
    ]


def _feedback() -> Row:
    labels = rate(f"sidecar_labels_total{{{CHOSEN}}}", "label")
    results = rate("sidecar_feedback_total", "result")
    return [
        graph("Labels", "Given each minute.", "cpm", query(f"60 * {labels}", "{{label}}")),
        graph(
            "Feedback by result",
            "Each minute, over all services.",
            "cpm",
            query(f"60 * {results}", "{{result}}"),
        ),
    ]
