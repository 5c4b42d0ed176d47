# The whole pipeline on one machine: see docs/deployment.md. From this folder:
#   ./init.sh && docker compose up --build --detach
name: sidecar

x-lasting: &lasting
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-slim: &slim
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: slim}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

x-settings: &settings
  SIDECAR_DATABASE: postgresql://sidecar@postgres:5432/sidecar
  SIDECAR_DATABASE_PASSWORD: ${DATABASE_PASSWORD:?run ./init.sh first}
  SIDECAR_KAFKA: kafka:9092
  SIDECAR_PUBLIC_URL: http://127.0.0.1:4318
  SIDECAR_GRPC_LISTEN: 0.0.0.0:4317
  SIDECAR_METRICS_LISTEN: 0.0.0.0:9464
  SIDECAR_TOKEN: ${SIDECAR_TOKEN:?run ./init.sh first}
  SIDECAR_TOKENS__FEEDBACK: ${FEEDBACK_TOKEN:?run ./init.sh first}
  MODEL_API_KEY: ${MODEL_API_KEY:-} # For a backend's api_key_env.

x-sidecar: &sidecar
  <<: [*slim, *lasting]
  environment: *settings
  stop_grace_period: 30s
  depends_on:
    migrate: {condition: service_completed_successfully}
    topics: {condition: service_completed_successfully}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:9464/readyz")
    interval: 10s
    timeout: 5s
    start_period: 2m

services:
  # The profile `cpu`, which .env chooses: every role in one process.
  sidecar:
    <<: *sidecar
    profiles: [cpu]
    command: [serve, --config, /etc/sidecar/cpu.toml, --listen, "0.0.0.0:4318"]
    volumes: ["./settings:/etc/sidecar:ro"]
    ports: ["127.0.0.1:4318:4318", "127.0.0.1:4320:4317"]
    networks:
      default: {aliases: [api, replicas]}

  # The profile `gpu`, in its place: a worker that resamples with a model of its own.
  gpu-api:
    <<: *sidecar
    profiles: [gpu]
    command:
      [serve, --config, /etc/sidecar/gpu.toml, --listen, "0.0.0.0:4318", --role, ingest, --role, api]
    volumes: ["./settings:/etc/sidecar:ro"]
    ports: ["127.0.0.1:4318:4318", "127.0.0.1:4320:4317"]
    networks:
      default: {aliases: [api, replicas]}

  gpu-worker:
    <<: *sidecar
    profiles: [gpu]
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: cuda}
    command: [serve, --config, /etc/sidecar/gpu.toml, --role, worker]
    volumes: ["./settings:/etc/sidecar:ro", "models:/var/lib/sidecar"]
    tmpfs: ["/tmp:exec"]
    networks:
      default: {aliases: [replicas]}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  migrate:
    <<: *slim
    command: [migrate]
    environment: *settings
    depends_on:
      postgres: {condition: service_healthy}

  # Asks about 150 irises in ten minutes, labels the answers, and ends.
  app:
    <<: *slim
    entrypoint: [python, /opt/examples/iris_app.py]
    command: [--recorded, --count, "150", --pause, "4"]
    init: true
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4319
      SIDECAR_URL: http://api:4318
      SIDECAR_TOKEN: ${FEEDBACK_TOKEN:?run ./init.sh first}
    depends_on:
      collector: {condition: service_started}
      sidecar: {condition: service_healthy, required: false}
      gpu-api: {condition: service_healthy, required: false}

  collector:
    <<: *lasting
    image: otel/opentelemetry-collector-contrib:0.166.0
    command: [--config, /etc/collector/config.yaml]
    environment:
      KAFKA_BROKER: kafka:9092
      KAFKA_MAX_MESSAGE_BYTES: &max-message-bytes "20000000"
      OTLP_GRPC_LISTEN: 0.0.0.0:4317
      OTLP_HTTP_LISTEN: 0.0.0.0:4319
    volumes: ["../collector:/etc/collector:ro"]
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4319:4319"]
    depends_on:
      topics: {condition: service_completed_successfully}

  kafka:
    <<: *lasting
    image: &kafka apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9091
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9091
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: *max-message-bytes
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The topics hold users' text, which the sidecar's own retention cannot reach.
      KAFKA_LOG_RETENTION_HOURS: "24"
      KAFKA_LOG_ROLL_HOURS: "6"
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
      interval: 5s
      start_period: 2m

  topics:
    image: *kafka
    command:
      - bash
      - -ec
      - |
        for topic in otlp_spans otlp_logs sidecar_feedback sidecar_flagged; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 \
            --create --if-not-exists --partitions 6 --topic "$$topic"
        done
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    <<: *lasting
    image: &postgres postgres:17
    shm_size: 256mb
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_ADMIN_PASSWORD:?run ./init.sh first}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?run ./init.sh first}
    volumes:
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that runs database.sql answers on its socket too.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 5s
      start_period: 2m

  grafana-role:
    image: *postgres
    command: [psql, --set, ON_ERROR_STOP=1, --file, /sql/role.sql, --file, /sql/password.sql]
    environment:
      PGHOST: postgres
      PGDATABASE: sidecar
      PGUSER: postgres
      PGPASSWORD: ${POSTGRES_ADMIN_PASSWORD:?run ./init.sh first}
      GRAFANA_DATABASE_PASSWORD: ${GRAFANA_DATABASE_PASSWORD:?run ./init.sh first}
    volumes:
      - ../../grafana/role.sql:/sql/role.sql:ro
      - ./grafana-password.sql:/sql/password.sql:ro
    depends_on:
      migrate: {condition: service_completed_successfully}

  prometheus:
    <<: *lasting
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    <<: *lasting
    image: prom/alertmanager:v0.28.1
    volumes:
      - ../prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    <<: *lasting
    image: grafana/grafana:13.2.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run ./init.sh first}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/sidecar/sidecar-quality.json
      PROMETHEUS_URL: http://prometheus:9090
      REVIEW_URL: http://127.0.0.1:4318
      POSTGRES_ADDRESS: postgres:5432
      POSTGRES_DATABASE: sidecar
      POSTGRES_PASSWORD: ${GRAFANA_DATABASE_PASSWORD:?run ./init.sh first}
      POSTGRES_SSLMODE: disable
    volumes:
      - ../../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../grafana/dashboards:/var/lib/grafana/dashboards/sidecar:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      grafana-role: {condition: service_completed_successfully}

volumes:
  alertmanager:
  grafana:
  kafka:
  models:
  postgres:
  prometheus:
