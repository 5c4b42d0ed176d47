# The smallest Collector that runs config.yaml or forwards over gRPC,
# for the OpenTelemetry Collector Builder.
# `make test-collector` builds it. The contrib distribution has the same components.
dist:
  name: otelcol-sidecar
  version: 0.166.0
  output_path: .

receivers:
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.166.0
processors:
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.166.0
exporters:
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.166.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/kafkaexporter v0.166.0
