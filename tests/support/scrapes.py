"""Reads a scrape as Prometheus would."""

from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.openmetrics.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, registry):
        families = text_string_to_metric_families(generate_latest(registry).decode())
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"sidecar_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        """The sum of the matching series, or None when there is none."""
        found = self.find(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, label, name, **labels):
        values = {sample.labels[label] for sample in self.find(name, **labels)}
        return {value: self.value(name, **labels, **{label: value}) for value in values}


def scrape(context):
    return Scrape(context.metrics.registry)
