# Takes OTLP from apps, and writes their traces and logs to Kafka for the sidecar.
#   KAFKA_BROKER=kafka:9092 otelcol-contrib --config config.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-127.0.0.1:4317}
        max_recv_msg_size_mib: 20 # As for HTTP. A batch of prompts can pass the default of 4.
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-127.0.0.1:4319}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  kafka:
    brokers:
      - ${env:KAFKA_BROKER:-127.0.0.1:9092}
    traces:
      topic: otlp_spans
    logs: # Some libraries put prompts and replies only in logs.
      topic: otlp_logs
    # A message then holds spans of one trace, not a whole batch that may be too large to send.
    partition_traces_by_id: true
    partition_logs_by_trace_id: true
    producer:
      compression: ${env:KAFKA_COMPRESSION:-zstd} # Azure Event Hubs needs none.
      required_acks: -1
      # A larger message is dropped. Raise it together with the topics' max.message.bytes.
      max_message_bytes: ${env:KAFKA_MAX_MESSAGE_BYTES:-1000000}
      allow_auto_topic_creation: false
    # Wait out an outage of any length. The queue is in memory; when it is full, apps get 503.
    retry_on_failure:
      max_elapsed_time: 0s
    sending_queue:
      sizer: bytes
      queue_size: 200000000

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [kafka]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [kafka]
