# From this folder, with exemplars kept:
#   prometheus --config.file=prometheus.yml --enable-feature=exemplar-storage
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: sidecar
    # List every replica, workers too, and never a load balancer in front of them. A port given by
    # --metrics-listen needs no token. For the main port of a sidecar that has one, add:
    #   authorization:
    #     credentials_file: /etc/prometheus/sidecar-token
    static_configs:
      - targets: ["127.0.0.1:4318"]
