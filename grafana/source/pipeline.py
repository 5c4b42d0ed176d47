"""Pipeline health. Queues are shared, so only the intake follows the service and model chosen."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.board import CHOSEN, Row, board
from grafana.source.panels import SHARE, graph, number, query, rate, stored, total


def build() -> Dashboard:
    rows = [_headline(), _intake(), _queue(), _cost(), _notifications(), _processes()]
    return board("sidecar-pipeline", "Pipeline health", rows)


def _headline() -> Row:
    return [
        number("Replicas", "That Prometheus reaches.", "short", "count(sidecar_build_info)"),
        number(
            "Database", "Whether every replica reads it.", "bool_yes_no", "min(sidecar_database_up)"
        ),
        number(
            "Failing tasks",
            "Background tasks whose last step failed.",
            "short",
            "sum(1 - sidecar_task_up)",
        ),
        number(
            "Capped labels",
            "Above 0, some services, models or tools are counted as _other.",
            "short",
            total("sidecar_overflows_total"),
        ).decimals(0),
    ]


def _intake() -> Row:
    return [
        graph(
            "Intake",
            "Answers stored and settled each second. They part while jobs pile up.",
            "cps",
            query(rate(f"sidecar_answers_total{{{CHOSEN}}}"), "stored"),
            query(rate(f"sidecar_settled_total{{{CHOSEN}}}"), "settled"),
        ),
        graph(
            "Consumer lag",
            "Kafka messages not yet stored.",
            "short",
            query("sum by (topic) (sidecar_consumer_lag_messages)", "{{topic}}"),
        ),
        graph(
            "Dead letters",
            "Messages set aside each minute.",
            "cpm",
            query(f"60 * {rate('sidecar_dead_letters_total', 'topic')}", "{{topic}}"),
        ),
    ]


def _queue() -> Row:
    depth, age = stored("sidecar_queue_depth"), stored("sidecar_queue_age_seconds")
    return [
        graph("Queue depth", "Resampling jobs that wait or run.", "short", query(depth, "jobs")),
        graph("Queue age", "Blank while the queue is empty.", "s", query(age, "oldest job")),
        graph(
            "Jobs by outcome",
            "Shed and expired jobs leave their answers with the free scores.",
            "cps",
            query(rate("sidecar_jobs_total", "outcome"), "{{outcome}}"),
        ),
    ]


def _cost() -> Row:
    used, limit = stored("sidecar_budget_used_tokens"), stored("sidecar_budget_limit_tokens")
    return [
        graph(
            "Tokens spent",
            "Each minute, by the model that ran.",
            "cpm",
            query(f"60 * {rate('sidecar_tokens_spent_total', 'backend')}", "{{backend}}"),
        ),
        graph("Budget used", "Of the hour's tokens.", SHARE, query(f"{used} / {limit}", "used")),
    ]


def _notifications() -> Row:
    delivered = rate("sidecar_notifications_total", "channel, outcome")
    failed = rate("sidecar_failed_deliveries_total", "channel")
    return [
        graph(
            "Notifications",
            "Flagged answers delivered each minute, and tries that failed.",
            "cpm",
            query(f"60 * {delivered}", "{{channel}} {{outcome}}"),
            query(f"60 * {failed}", "{{channel}} failed"),
        ),
        graph(
            "Outbox depth",
            "Notifications that wait.",
            "short",
            query(stored("sidecar_outbox_depth", "channel"), "{{channel}}"),
        ),
        graph(
            "Outbox age",
            "The oldest notification. Blank while none waits.",
            "s",
            query(stored("sidecar_outbox_age_seconds", "channel"), "{{channel}}"),
        ),
    ]


def _processes() -> Row:
    cpu = rate("sidecar_process_cpu_seconds_total", "instance")
    memory = "sidecar_process_resident_memory_bytes"
    return [
        graph("CPU", "Cores in use. Reported on Linux.", "none", query(cpu, "{{instance}}")),
        graph("Memory", "Resident. Reported on Linux.", "bytes", query(memory, "{{instance}}")),
    ]
