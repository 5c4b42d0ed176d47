global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: sidecar
    # Every container of the sidecar has this alias, so workers that are added are scraped too.
    dns_sd_configs:
      - names: [replicas]
        type: A
        port: 9464
        refresh_interval: 10s
