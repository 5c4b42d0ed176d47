# From this folder:
#   alertmanager --config.file=alertmanager.yml
route:
  receiver: team
  group_by: [alertname, service]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h

receivers:
  - name: team
    # Put your own receiver here, such as slack_configs or pagerduty_configs.
    webhook_configs:
      - url: http://127.0.0.1:5001/alerts

inhibit_rules:
  # A sidecar that cannot store anything also falls silent and lags.
  - source_matchers: ['alertname = "SidecarDatabaseDown"']
    target_matchers: ['alertname =~ "SidecarSilent|SidecarConsumerLagHigh"']
